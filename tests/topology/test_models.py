import numpy as np
import pandas as pd
import pytest

import fabriclab as fl
from fabriclab.topology.inputs.traffic import PATTERNS

BUSY = fl.DragonflyPlus(traffic="halo", job_nodes=16, placement="random", occupancy=0.9, global_links=1, days=60)


def test_completion_times_follow_the_simulation():
    networks = [fl.FatTree(taper=2, routing="static"), fl.Torus(shape="5 4 3"), fl.DragonflyPlus(routing="valiant")]
    axes = {"traffic": PATTERNS, "size": [1000, 1e6], "job_nodes": 24, "placement": "random", "method": "check"}
    cases = pd.concat(fl.sweep(each, **axes) for each in networks)
    errors = (cases.completion_time / cases.sim_completion_time - 1).abs()
    assert errors.median() < 0.02
    assert errors.max() < 0.2


def test_qsnets_mechanisms_match_their_simulation():
    qsnet = fl.load_fit("qsnet").model.replace(traffic="permutation", size="24 KiB", buffers=8, error_rate=0.005)
    check = fl.cross_check(qsnet.replace(job_nodes=[17, 64]))
    for name in check.simulation.model.metrics:
        if name.simulated:
            assert check.prediction[name.name] == pytest.approx(check.simulation[name.name], rel=0.05)
    assert check.prediction.translation_time == pytest.approx(3 * 3 / 8 * 1e-6)  # 16 entries hold 5 buffers of 3 pages


def test_hardware_serves_only_contiguous_nodes():
    qsnet = fl.load_fit("qsnet").model.replace(traffic="permutation")
    whole, holed = qsnet.predict(), qsnet.replace(placement="0-30 32-63")
    assert whole.barrier_time < whole.software_barrier_time
    assert whole.multicast_time < whole.software_multicast_time / 5
    for result in (holed.predict(), holed.simulate(length=10)):
        assert result.barrier_time == result.software_barrier_time
    assert "not contiguous" in holed.predict().caveats[0]


def test_a_wormhole_pays_for_a_packet_only_once():
    tree = fl.FatTree(traffic={"source": [0], "destination": [63]}, link_rate="1 GB/s", packet_size=1000)
    assert tree.replace(switching="store_and_forward").predict().latency - tree.predict().latency == pytest.approx(6e-6)


def test_one_neighbour_takes_its_fair_share_and_no_more():
    pair = fl.DragonflyPlus(traffic="permutation", placement=[0, 16], global_links=1, routing="minimal", size="1 GB")
    for load, slowdown in ((0.2, 1 / 0.8), (1, 2)):
        shared = pair.replace(other_jobs={"job": ["a", "a"], "node": [1, 17], "load": [load] * 2, "target": [17, 1]})
        for result in (shared.predict(), shared.simulate()):
            assert result.slowdown_median == pytest.approx(slowdown, rel=0.01)


def test_the_spread_of_slowdowns_follows_the_simulation():
    check = fl.cross_check(BUSY, length=30)
    assert check
    assert check.simulation.slowdown_p99 > check.simulation.slowdown_median > 1.2


def test_a_probe_explains_days_that_it_did_not_see():
    days = [BUSY.replace(other_jobs=BUSY.draw_jobs(seed), probe_traffic="all_to_all") for seed in range(20)]
    times, probes = np.transpose([[each.simulate().completion_time for each in (day, day.probe())] for day in days])
    estimates = BUSY.replace(probe_traffic="all_to_all").from_probe(probes)
    assert np.mean((estimates.completion_time - times) ** 2) < 0.2 * times.var()
    assert np.mean((estimates.completion_time_low <= times) & (times <= estimates.completion_time_high)) >= 0.7


def test_a_list_of_jobs_tells_who_is_in_the_way(write):
    machine = fl.DragonflyPlus(placement="1:8 2:8", global_links=1, routing="minimal", days=20)
    far, near = (write(f"job,nodes\nmd,{nodes}\n", f"{nodes}.csv") for nodes in ("32-63", "8-15 24-31"))
    assert machine.from_jobs(far).completion_time[0] == pytest.approx(machine.predict().completion_time)
    assert machine.from_jobs(near).completion_time[0] > 1.2 * machine.predict().completion_time
    assert list(machine.replace(other_jobs=near, probe_time="40 us").predict().tables["estimates"].basis) == [
        "jobs",
        "probe",
    ]


def test_a_day_may_have_no_other_jobs():
    lonely = BUSY.replace(occupancy=0.001)
    assert lonely.replace(other_jobs=lonely.draw_jobs()).simulate().slowdown_median == 1
    with pytest.raises(fl.FabriclabError, match="same time on every modelled day"):
        lonely.from_probe("10 us")


def test_a_job_within_one_group_is_safest():
    ranked = BUSY.replace(days=20).rank_placements({"two": "1:8 2:8", "one": "3:16", "all": "spread"})
    assert ranked.loc[0, ["placement", "groups"]].tolist() == ["one", 1]
    assert ranked.slowdown_p99[0] < ranked.slowdown_p99[1:].min()


def test_leonardos_allocations_send_what_the_textbook_says():
    allocation = fl.dataset("leonardo_allocations").iloc[0]
    job = fl.load_fit("leonardo-booster").model.replace(placement=allocation.cell_colon_ranks_in_rank_order, size=1)
    links = job.replace(routing="minimal").predict().tables["links"].query("kind == 'global' and start == 'group 1'")
    assert len(job.nodes()) == allocation.nodes
    assert (links.load * links.links).sum() == pytest.approx(8 * (128 - 8) / 127)


@pytest.mark.parametrize(
    "content", ["5\n6\n7\n2\n", "5-7, 2", "Node\r\n5\r\n6\r\n7\r\n2\r\n", "rank;node\n3;2\n0;5\n1;6\n2;7\n"]
)
def test_a_placement_is_read_from_a_file(write, content):
    assert fl.Torus(placement=write(content)).placement == fl.Torus(placement=[5, 6, 7, 2]).placement == "5-7 2"


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        (fl.Torus, {"placement": "0-3 2"}, "placement: node 2 is listed twice"),
        (fl.Torus, {"placement": [0, 64]}, "placement: node 64 is unknown.*0 to 63"),
        (fl.Torus, {"placement": "0 -3"}, "'-3' is no node"),
        (fl.Torus, {"placement": "pakced"}, "did you mean 'packed'"),
        (fl.Torus, {"placement": "1:4"}, "for a DragonflyPlus"),
        (fl.Torus, {"placement": "3"}, "needs two nodes"),
        (fl.Torus, {"placement": "0-3", "job_nodes": 5}, "5 are asked for, and the placement lists 4"),
        (fl.Torus, {"shape": "4 0 4"}, "shape: 0 is not valid"),
        (fl.Torus, {"shape": "1 1"}, "shape.*1 nodes"),
        (fl.Torus, {"shape": "2048 2048"}, "shape.*4194304 nodes"),
        (fl.Torus, {"traffic": {"source": [0], "destination": [64]}}, "node 64 is unknown"),
        (fl.Torus, {"traffic": np.eye(4)}, "only on its diagonal"),
        (fl.Torus, {"algorithm": "ring"}, "say which collective"),
        (fl.FatTree, {"taper": 3}, "taper: 3 leaves a switch of arity 4 with 1.33 links up"),
        (fl.FatTree, {"arity": 64, "levels": 9}, "arity and levels give"),
        (fl.DragonflyPlus, {"installed_nodes": 100}, "expected from 113 to 128"),
        (fl.DragonflyPlus, {"placement": "9:4"}, "group 9 is unknown"),
        (fl.DragonflyPlus, {"placement": "1:9 1:9"}, "group 1 is asked for 18 nodes, and has 16"),
        (fl.DragonflyPlus, {"other_jobs": {"job": [1, 2], "node": [4, 4]}}, "line 2: node 4 is listed twice"),
        (fl.DragonflyPlus, {"other_jobs": {"job": [1], "node": [128]}}, "other_jobs: node 128 is unknown"),
        (fl.DragonflyPlus, {"other_jobs": {"job": [1], "node": [3]}, "placement": "0-7"}, "node 3 belongs to another"),
        (fl.Collective, {"topology": "torus", "ranks": 65}, "topology: the ranks need 65 nodes"),
    ],
)
def test_bad_input_is_named(model, values, message):
    with pytest.raises(fl.FabriclabError, match=message):
        model(**values)


def test_a_map_has_a_line_for_each_link():
    explorer = fl.explore(
        fl.Torus(shape="3 3", placement="0 1"),
        draw=lambda torus, axes: fl.link_map(torus.predict().tables["links"], "load", axes),
    )
    assert "colours: 54 values, 0 to 1.05e+06" in repr(explorer)


def test_a_probe_far_outside_the_modelled_days_warns():
    with pytest.warns(fl.FabriclabWarning, match="is a guess"):
        fl.DragonflyPlus(job_nodes=16, occupancy=0.5, placement="random", global_links=1, days=10).from_probe("1 s")


def test_a_file_of_allocations_gives_its_one_placement(write):
    assert fl.DragonflyPlus(placement=write("run,cells\na,1:4 2:4\n")).placement == "1:4 2:4"
    with pytest.raises(fl.FabriclabError, match="2 placements; give one, such as '1:4 2:4'"):
        fl.DragonflyPlus(placement=write("run,cells\na,1:4 2:4\nb,3:4 4:4\n", "two.csv"))
