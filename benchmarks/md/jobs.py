"""Small LAMMPS and GROMACS jobs of many kinds, on which the count of a timestep's messages is checked."""

import itertools
import subprocess
from pathlib import Path

SHARED = "/usr/share/lammps"


def crystal(units: str, lattice: str, cells: str, before: str = "", types: int = 1) -> str:
    x, y, z = cells.split()
    return f"units {units}\n{before}\nlattice {lattice}\nregion box block 0 {x} 0 {y} 0 {z}\ncreate_box {types} box\n"


def lennard_jones(cells: str, before: str = "", filled: str = "box", cutoff: float = 2.5, lists: str = "") -> str:
    return crystal("lj", "fcc 0.8442", cells, before) + (
        f"region middle block INF INF INF INF 10 20\ncreate_atoms 1 {filled}\nmass 1 1\nvelocity all create 1.44 1\n"
        f"pair_style lj/cut {cutoff}\npair_coeff 1 1 1 1\n"
        f"neigh_modify {lists or 'delay 0 every 20 check no'}\nfix 1 all nve\n"
    )


def solid(lattice: str, cells: str, style: str, potential: str, fix: str = "nve", lists: str = "delay 5") -> str:
    return crystal("metal", lattice, cells) + (
        f"create_atoms 1 box\nmass 1 60\npair_style {style}\npair_coeff {potential}\nvelocity all create 1500 1\n"
        f"neighbor 1.0 bin\nneigh_modify {lists}\nfix 1 all {fix}\ntimestep 0.002\n"
    )


def salt(cells: str, solver: str, before: str = "") -> str:
    return crystal("metal", "sc 3.1", cells, f"atom_style charge\n{before}", types=2) + (
        "region inside block INF INF INF INF 0.5 15.6\ncreate_atoms 1 region inside\nmass * 29\n"
        "set type 1 type/ratio 2 0.5 7\n"
        "set type 1 charge 0.3\nset type 2 charge -0.3\npair_style lj/cut/coul/long 9\npair_coeff * * 0.01 2.8\n"
        f"kspace_style {solver}\nvelocity all create 1200 1\nfix 1 all nve\n"
    )


def peptide(copies: str, fix: str) -> str:
    return (
        "units real\natom_style full\npair_style lj/charmm/coul/long 8 10 10\nbond_style harmonic\nangle_style charmm\n"
        f"dihedral_style charmm\nimproper_style harmonic\nread_data {SHARED}/examples/peptide/data.peptide\n"
        f"replicate {copies}\nkspace_style pppm 1e-4\nneigh_modify delay 5\ntimestep 2\n"
        f"fix 2 all shake 0.0001 10 0 b 4 6 8 10 12 14 18 a 31\nfix 1 all {fix}\n"
    )


def reactive(data: str, field: str, copies: str, timestep: float, tolerance: float = 1e-6) -> str:
    return (
        f"units real\natom_style charge\nread_data {SHARED}/examples/reaxff/{data}\nreplicate {copies}\n"
        f"pair_style reaxff NULL\npair_coeff * * {SHARED}/examples/reaxff/{field} C H O N\nneighbor 1 bin\n"
        f"neigh_modify every 20 delay 0 check no\ntimestep {timestep}\nvelocity all create 300 1 loop geom\n"
        f"fix 1 all nve\nfix 2 all qeq/reaxff 1 0 10 {tolerance} reaxff\nthermo 10\n"
    )


COPPER = f"1 1 {SHARED}/potentials/Cu_u3.eam"
LAMMPS = {
    "lj": lennard_jones("20 20 20"),
    "lj-rod": lennard_jones("60 10 8", lists="delay 0 every 1 check yes"),
    "lj-deep-halo": lennard_jones("7 7 7", cutoff=5),
    "lj-slab": lennard_jones("24 24 30", filled="region middle"),
    "lj-film": lennard_jones("20 20 12", "boundary p p s"),
    "lj-newton-off": lennard_jones("16 16 16", "newton off"),
    "lj-flat": crystal("lj", "hex 0.8", "100 60 0.1", "dimension 2").replace("0 0.1", "-0.1 0.1")
    + "create_atoms 1 box\nmass 1 1\nvelocity all create 1 1\n"
    + "pair_style lj/cut 2.5\npair_coeff 1 1 1 1\nfix 1 all nve\n",
    "lj-velocities": lennard_jones("16 16 16", "comm_modify vel yes", lists="delay 0 every 2 check no"),
    "eam-nvt": solid("fcc 3.615", "16 16 16", "eam", COPPER, "nvt temp 900 900 0.1", "every 20 delay 0 check no"),
    "eam-npt": solid("fcc 3.615", "24 12 12", "eam", COPPER, "npt temp 1500 1500 0.1 iso 0 0 1"),
    "adp": solid("fcc 3.52", "12 12 12", "adp", f"* * {SHARED}/potentials/Ni.adp Ni"),
    "tersoff": solid("diamond 5.431", "14 14 10", "tersoff", f"* * {SHARED}/potentials/Si.tersoff Si"),
    "salt-pppm": salt("24 24 16", "pppm 1e-4"),
    "salt-pppm-ad": salt("30 16 16", "pppm 1e-4\nkspace_modify diff ad"),
    "salt-pppm-slab": salt("24 24 16", "pppm 1e-4\nkspace_modify slab 3", "boundary p p f")
    + "fix 2 all wall/reflect zlo EDGE zhi EDGE\n",
    "salt-ewald": salt("12 12 16", "ewald 1e-3"),
    "peptide-nvt": peptide("2 2 2", "nvt temp 275 275 100"),
    "peptide-npt": peptide("3 2 1", "npt temp 275 275 100 iso 1 1 1000"),
    # Debian's build lacks these styles.
    "meam": solid(
        "fcc 3.52", "10 10 10", "meam", f"* * {SHARED}/potentials/library.meam Ni4 {SHARED}/potentials/Ni.meam Ni4"
    ),
    "reaxff-hns": reactive("HNS/data.hns-equil", "HNS/ffield.reax.hns", "2 3 2", 0.1),
    "reaxff-tatb": reactive("data.tatb", "ffield.reax", "2 2 2", 0.25),
}

WATER = '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/{}.itp"\n[ system ]\nwater\n[ molecules ]\n'
COUPLED = "tcoupl = v-rescale\ntc-grps = system\ntau-t = 1\nref-t = 300\n"
PRESSED = COUPLED + "pcoupl = c-rescale\nref-p = 1\ncompressibility = 4.5e-5\n"
# A name: the box in nm, what fills it, the run's parameters and mdrun's options. {third} is a third of the ranks.
GROMACS = {
    "water-pme": ("6 6 6", "spce", "coulombtype = pme\n", "-npme 0"),
    "water-pme-guessed": ("7.4 7.4 5.6", "spce", "coulombtype = pme\nfourierspacing = 0.15\n" + PRESSED, ""),
    "water-pme-ranks": ("9 5 5", "spce", "coulombtype = pme\n" + COUPLED, "-npme {quarter}"),
    "water-reaction-field": ("7 7 7", "spce", "coulombtype = reaction-field\n" + COUPLED, ""),
    "water-slab": ("6 6 4 12", "spce", "coulombtype = pme\newald-geometry = 3dc\n" + COUPLED, "-npme 0"),
    "water-four-sites": ("5 5 9", "tip4p", "coulombtype = pme\n" + COUPLED, "-npme 0 -dlb yes"),
    "chains-constrained": (
        "7.2 7.2 7.5",
        "chains",
        "coulombtype = pme\nconstraints = all-bonds\n" + COUPLED,
        "-npme 0",
    ),
    "chains-flexible": ("7.2 7.2 7.5", "chains", "coulombtype = reaction-field\n" + COUPLED, ""),
}


def chains(folder: Path, box: list[float], length: int = 10) -> None:
    """A liquid of zigzag chains, whose bonds cross the domains' borders."""
    sites = list(itertools.product(*(range(int(side / gap)) for side, gap in zip(box, (0.4, 0.4, 1.5), strict=True))))
    atoms = [
        f"{at + 1:5d}CHN      C{0:5d}{0.4 * x + 0.085 * (k % 2):8.3f}{0.4 * y:8.3f}{1.5 * z + 0.127 * k + 0.3 * x:8.3f}"
        for at, (x, y, z) in enumerate(sites)
        for k in range(length)
    ]
    (folder / "conf.gro").write_text("\n".join(["chains", str(len(atoms)), *atoms, " ".join(map(str, box)), ""]))
    lines = ["[ defaults ]", "1 2", "[ atomtypes ]", "C 14 0 A 0.3 0.4", "[ moleculetype ]", "CHN 3", "[ atoms ]"]
    lines += [f"{k} C 1 CHN C {k} {0.1 * (-1) ** k}" for k in range(1, length + 1)]
    lines += ["[ bonds ]", *(f"{k} {k + 1} 1 0.153 2e5" for k in range(1, length))]
    lines += ["[ angles ]", *(f"{k} {k + 1} {k + 2} 1 112 500" for k in range(1, length - 1))]
    (folder / "topol.top").write_text(
        "\n".join([*lines, "[ system ]", "chains", "[ molecules ]", f"CHN {len(sites)}\n"])
    )


def prepare_gromacs(name: str, folder: Path) -> None:
    """Write topol.tpr. A fourth length of the box is its height with a vacuum above the liquid."""
    box, liquid, parameters, _ = GROMACS[name]

    def gmx(command: str) -> None:
        subprocess.run(["gmx", "-nobackup", *command.split()], cwd=folder, check=True, capture_output=True)

    x, y, z, *vacuum = box.split()
    if liquid == "chains":
        chains(folder, [float(x), float(y), float(z)])
    else:
        (folder / "topol.top").write_text(WATER.format(liquid))
        gmx(f"solvate -cs {'tip4p' if liquid == 'tip4p' else 'spc216'} -box {x} {y} {z} -p topol.top -o conf.gro")
    if vacuum:
        gmx(f"editconf -f conf.gro -o conf.gro -box {x} {y} {vacuum[0]}")
    (folder / "grompp.mdp").write_text(
        f"dt = 0.001\nnsteps = 1000\nnstlist = 20\nnstlog = 0\ngen-vel = yes\n{parameters}"
    )
    gmx("grompp -maxwarn 5")
