"""The topologies that another model can take as a parameter: `plugin(None, "...", TOPOLOGIES, SET_BY_HOST)`."""

from fabriclab.topology.dragonfly import DragonflyPlus
from fabriclab.topology.fat_tree import FatTree
from fabriclab.topology.torus import Torus

TOPOLOGIES = (FatTree, Torus, DragonflyPlus)
# The host brings its own job, and its own costs at the two ends of a message.
SET_BY_HOST = (
    *("traffic", "collective", "algorithm", "size", "job_nodes", "hot_spot_share", "node_latency"),
    *("translation_entries", "page_size", "buffers", "miss_penalty", "error_rate", "retry_delay"),
    *("hardware_collectives", "probe_traffic", "probe_size", "probe_time"),
)
