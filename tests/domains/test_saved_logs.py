"""Logs as pandas, NumPy, pyarrow, h5py and Minari save them."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

from stache_verify import Domain, Factor, InputError
from stache_verify.domains.load import load_domain
from stache_verify.domains.logged import read_states
from stache_verify.runtime import limits
from stache_verify.tables.logs import NO_ACTION

NAMES = [f"f{i}" for i in range(12)]  # NumPy prints so many on several lines, and obs_10 sorts before obs_2
FACTORS = [Factor.numerical(name, -4, 4, 0.5) for name in NAMES]
DOMAIN = Domain(FACTORS, actions=["idle", "fire"])
SEEN = (np.random.default_rng(0).integers(-250, 250, (5, 12)) / 64).astype(np.float32)
TAKEN, EPISODES, STEPS = [1, 0, 1, 1, 0], [0, 0, 0, 1, 1], [0, 1, 2, 0, 1]
CELLS = pd.DataFrame({"episode": EPISODES, "obs": list(SEEN), "action": TAKEN, "next_obs": list(-SEEN)})
NUMBERED = pd.DataFrame({f"obs_{i}": SEEN[:, i] for i in range(12)} | {"actions": TAKEN, "step": STEPS})
ARRAYS = {"observations": SEEN, "actions": np.array(TAKEN)[:, None], "terminals": np.arange(5) == 2}
LEROBOT = pd.DataFrame(
    {"observation.state": list(SEEN), "action": TAKEN, "episode_index": EPISODES, "frame_index": STEPS, "index": 0}
)


def shown(how):
    return CELLS.assign(obs=[how(row) for row in SEEN])


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def write_npz(path, arrays):
    with open(path, "wb") as file:
        np.savez_compressed(file, **arrays)


WRITERS = {
    "printed arrays": CELLS.to_csv,
    "lists": shown(np.ndarray.tolist).to_csv,
    "lists of NumPy's numbers": shown(list).to_csv,
    "repr": shown(repr).to_csv,
    "of one environment": shown(lambda row: row[None]).to_csv,
    "numbered": NUMBERED[sorted(NUMBERED)].to_csv,
    "csv.gz": lambda path: NUMBERED.to_csv(path, compression="gzip"),
    "jsonl.gz": lambda path: CELLS.to_json(path, orient="records", lines=True, compression="gzip"),
    "fenced": lambda path: path.write_text(f"```jsonl\n{CELLS.to_json(orient='records', lines=True)}```\n"),
    "json columns": lambda path: path.write_text(json.dumps({name: a.tolist() for name, a in ARRAYS.items()})),
    "pandas' default json": CELLS.to_json,
    "json by index": lambda path: NUMBERED.to_json(path, orient="index"),
    "json split": lambda path: CELLS.to_json(path, orient="split"),
    "json table": lambda path: NUMBERED.to_json(path, orient="table"),
    "lerobot": LEROBOT.to_parquet,
    "partitioned parquet": lambda path: CELLS.to_parquet(path, partition_cols=["episode"]),
    "parquet": CELLS.to_parquet,
    "parquet struct": shown(lambda row: dict(zip(NAMES, row.tolist(), strict=True))).to_parquet,
    "feather": NUMBERED.to_feather,
    "npz": lambda path: write_npz(path, ARRAYS | {"infos": np.array([{}]), "gamma": 0.99}),
    "hdf5": lambda path: write_hdf5(path, ARRAYS),
}


def assert_is_the_log(log):
    assert log.values.tolist() == SEEN.tolist()
    assert log.actions.tolist() == TAKEN
    assert [log.episodes.of(row) for row in range(5)] == list(zip(EPISODES, STEPS, strict=True))


@pytest.mark.parametrize("form", WRITERS)
def test_files(tmp_path, form):
    WRITERS[form](tmp_path / "log")
    assert_is_the_log(read_states(tmp_path / "log", DOMAIN))


def test_objects():
    by_name = shown(lambda row: dict(zip(NAMES, row, strict=True)))
    episodes = [{"observations": SEEN[rows], "actions": TAKEN[rows]} for rows in (slice(3), slice(3, 5))]
    for source in (
        CELLS,
        NUMBERED,
        ARRAYS,
        by_name,
        CELLS.to_dict("records"),
        CELLS.to_dict(),
        pa.table(CELLS),
        episodes,
    ):
        assert_is_the_log(read_states(source, DOMAIN))


def test_a_frame_with_a_row_of_totals_is_refused():
    frame = pd.concat([NUMBERED, NUMBERED.sum().to_frame("Total").T])
    for source in (frame, *map(frame.to_dict, ("dict", "index", "split"))):
        with pytest.raises(InputError, match="a row labelled 'Total'"):
            read_states(source, DOMAIN)


def test_several_environments_in_step():
    log = read_states({"obs": SEEN[:4].reshape(2, 2, 12), "actions": np.reshape(TAKEN[:4], (2, 2))}, DOMAIN)
    assert (log.values.tolist(), log.actions.tolist()) == (SEEN[:4].tolist(), TAKEN[:4])


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari(tmp_path, storage):
    """The last observation of an episode has no action, though the Arrow files hold a zero there."""
    (data := tmp_path / "data").mkdir()
    (data / "metadata.json").write_text("{}")
    arrays = {}
    for number, rows in ((10, slice(3, 5)), (2, slice(3))):
        arrays |= {f"episode_{number}/observations": SEEN[rows], f"episode_{number}/actions": TAKEN[rows][:-1]}
        (data / str(number)).mkdir()
        table = pa.table({"observations": SEEN[rows].tolist(), "actions": [*TAKEN[rows][:-1], 0]})
        feather.write_feather(table, data / str(number) / "part-0.arrow")
    if storage == "hdf5":
        write_hdf5(data / "main_data.hdf5", arrays)
    log = read_states(tmp_path, DOMAIN)
    assert (log.values.tolist(), log.actions.tolist()) == (SEEN.tolist(), [1, 0, NO_ACTION, 1, NO_ACTION])
    assert str(log.place(4)) == "row 5 (episode 10, step 1)"


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_with_dict_observations(tmp_path, storage):
    """The domain's order of the keys is not the file's, and one episode has a name of its own."""
    domain = Domain(FACTORS, shape={"observation": [2, 4], "goal": [4]}, actions=2)
    (data := tmp_path / "data").mkdir()
    (data / "metadata.json").write_text("{}")
    arrays = {}
    for name, rows in (("3", slice(3)), ("retry", slice(3, 5))):
        parts = {"goal": SEEN[rows, 8:], "observation": SEEN[rows, :8]}
        arrays |= {f"{name}/observations/{key}": part.reshape(len(part), -1, 4) for key, part in parts.items()}
        arrays |= {f"{name}/actions": TAKEN[rows][:-1], f"{name}/infos/state": SEEN[rows]}
        struct = pa.StructArray.from_arrays([pa.array(part.tolist()) for part in parts.values()], list(parts))
        (data / name).mkdir()
        feather.write_feather(pa.table({"observations": struct, "actions": TAKEN[rows]}), data / name / "part-0.arrow")
    if storage == "hdf5":
        write_hdf5(data / "main_data.hdf5", arrays)
    log = read_states(tmp_path, domain)
    assert (log.values.tolist(), log.actions.tolist()) == (SEEN.tolist(), [1, 0, NO_ACTION, 1, NO_ACTION])
    assert log.episodes.names == (3, "retry")
    with pytest.raises(InputError, match="list its keys in the domain's `shape`"):
        read_states(tmp_path, DOMAIN)


@pytest.mark.parametrize("name", ["episode_1_retry", "Episode 1", "z/demo_1", "second"])
def test_an_hdf5_episode_may_have_any_name(tmp_path, caplog, name):
    arrays = {"episode_0/obs": SEEN[:3], f"{name}/obs": SEEN[3:], "config/gains": [1, 2]}
    write_hdf5(tmp_path / "log", arrays)
    log = read_states(tmp_path / "log", DOMAIN)
    assert sorted(log.values.tolist()) == sorted(SEEN.tolist()) and set(log.episodes.names) == {0, name}
    assert "not read: config" in caplog.text


def test_hdf5_rows_at_the_top_and_in_an_episode(tmp_path):
    arrays = {"obs": SEEN[:3], "next/obs": -SEEN[:3], "goal/state": SEEN[:3], "episode_1/obs": SEEN[3:]}
    write_hdf5(tmp_path / "log", arrays)
    assert read_states(tmp_path / "log", DOMAIN).values.tolist() == SEEN.tolist()


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [
        ("episode_1/sensors", SEEN, "in episode_1, has no column for f0"),
        ("second/actions", TAKEN, "in second, has no column for f0"),
        ("second", h5py.ExternalLink("other", "episode_1"), "has second only as a link"),
        ("episode_0/actions", h5py.SoftLink("/episode_0/obs"), "has actions only as a link"),
    ],
)
def test_hdf5_rows_that_cannot_be_read_refuse_the_log(tmp_path, name, member, message):
    with h5py.File(tmp_path / "log", "w") as file:
        file["episode_0/obs"], file[name] = SEEN, member
    with pytest.raises(InputError, match=message):
        read_states(tmp_path / "log", DOMAIN)


def test_a_lerobot_dataset(tmp_path):
    for folder in ("meta", "videos", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text("{}")
    pd.DataFrame({"task": ["lift"]}).to_parquet(tmp_path / "meta/tasks.parquet")
    LEROBOT[:3].to_parquet(tmp_path / "data/chunk-000/file-9.parquet")
    LEROBOT[3:].to_parquet(tmp_path / "data/chunk-000/file-10.parquet")
    assert_is_the_log(read_states(tmp_path, DOMAIN))


def test_a_parquet_folder_loses_no_column_and_no_file(tmp_path):
    CELLS.to_parquet(tmp_path, partition_cols=["action"])
    (tmp_path / "_SUCCESS").touch()
    log = read_states(tmp_path, DOMAIN)
    assert (log.values.tolist(), log.actions.tolist()) == (SEEN[[1, 4, 0, 2, 3]].tolist(), [0, 0, 1, 1, 1])
    CELLS.to_csv(tmp_path / "more.csv")
    with pytest.raises(InputError, match=r"more\.csv in it is not a Parquet"):
        read_states(tmp_path, DOMAIN)


@pytest.mark.parametrize("form", ["csv.gz", "parquet", "feather", "npz", "hdf5"])
def test_a_file_cut_short(tmp_path, form):
    WRITERS[form](path := tmp_path / "log")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged or incomplete"):
        read_states(path, DOMAIN)


@pytest.mark.parametrize("form", ["gzip", "parquet", "feather", "npz", "hdf5"])
def test_the_limit_on_what_a_log_unpacks_to(tmp_path, monkeypatch, form):
    monkeypatch.setattr(limits, "LOG_BYTES", 80_000)
    path, domain = tmp_path / "log", Domain(FACTORS[:1])

    def rows(count):
        column = {"f0": np.zeros(count, np.int8)}
        if form == "gzip":
            path.write_bytes(gzip.compress(b"f0\n0.00\n" + b"0.00000\n" * (count - 1)))
        elif form in ("npz", "hdf5"):
            (write_npz if form == "npz" else write_hdf5)(path, column)
        else:
            getattr(pd.DataFrame(column), f"to_{form}")(path)
        return len(read_states(path, domain).lines)

    assert rows(10_000) == 10_000
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        rows(10_001)


@pytest.mark.parametrize(("form", "dtype"), [("parquet", "object"), ("parquet", "category"), ("feather", "category")])
def test_text_that_is_stored_once_counts_each_time(tmp_path, monkeypatch, form, dtype):
    getattr(pd.DataFrame({"f0": ["0." + "0" * 48] * 3000}, dtype=dtype), f"to_{form}")(path := tmp_path / "log")
    monkeypatch.setattr(limits, "LOG_BYTES", 180_000)
    assert len(read_states(path, Domain(FACTORS[:1])).lines) == 3000
    monkeypatch.setattr(limits, "LOG_BYTES", 140_000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_states(path, Domain(FACTORS[:1]))


def test_hdf5_does_not_read_other_files(tmp_path):
    write_hdf5(tmp_path / "other", ARRAYS)
    with h5py.File(tmp_path / "log", "w") as file:
        file["observations"] = h5py.ExternalLink(str(tmp_path / "other"), "observations")
    with pytest.raises(InputError, match="has observations only as a link"):
        read_states(tmp_path / "log", DOMAIN)


PUMP = [Factor.numerical("level", 0, 9), Factor.numerical("load", 0, 9)]


def pump(tmp_path, text, **options):
    (tmp_path / "log").write_text(text)
    return read_states(tmp_path / "log", Domain(PUMP, **(options or {"actions": ["hold", "pump"]})))


@pytest.mark.parametrize(
    ("text", "lines", "named"),
    [
        ("run,level,load,action\n#1 retry,1,5,hold\nok,1,5,pump\n# b,2,5,pump\n# a, plain, old, note\n", [2, 3, 4], ""),
        ("run,level,load,action\n#a,1,5,hold\n#b,1,5,pump\n", [2, 3], ""),
        ("run,level,load,action\nNA,1,5,hold\nmean,1,5,pump\n", [2, 3], ""),
        ("level,load,action\n# 1,5,hold\n1,5,pump\n# 2,5,hold\n", [3], "comments: 2, 4."),
        ("run,level,load,action\na,1,5,hold\nb,1,2,hold\nTotal,2,7,\nMean,1,3.5,\n", [2, 3], "not states: 4, 5."),
        ("level,load,action,run\n1,5,0,a\n1,2,1,a\n2,7,1,Total\n", [2, 3], "not states: 4."),
        ("run,level,load\nRun 1,1,5\nRun 1 Total,1,5\nSumme,1,5\nMax,1,5\n", [2], "not states: 3, 4, 5."),
        ("n,run,level,load\n1,a,1,5\n2,b,1,2\n,TOTAL (2 rows):,2,7\n", [2, 3], "not states: 4."),
        ("driver,level,load,mode\nMax,1,5,total\nAda,1,2,total\n", [2, 3], ""),
        ("# load,level,action\n5,1,\n5,2,\n", [2, 3], ""),
        ("obs\n[1 5]\n[2 5]\n", [2, 3], ""),
        ("obs,action\n[1 5],hold\n[2 5],pump\n", [2, 3], ""),
    ],
)
def test_each_row_is_read_or_named(tmp_path, caplog, text, lines, named):
    assert pump(tmp_path, text).lines.tolist() == lines
    assert named in caplog.text and bool(named) == bool(caplog.text)


@pytest.mark.parametrize(
    "text",
    [
        "# load,level,action\n5,1,0\n",
        "#load;level;action\n5;1;0\n",
        "# load level action\n5,1,0\n",
        "# Columns: load, level, action.\n5 1 0\n",
        '# "load","level","action"\n5,1,0\n',
        "# load,level,action\n# tonnes,metres,code\n5,1,0\n",
        "## load,level,action,\n\n5,1,0,\n",
        "% load level action\n5 1 0\n",
        "load level action\n5,1,0\n",
        "# logged at the north station\n1,5,0\n",
    ],
)
def test_a_header_above_the_rows_gives_their_order(tmp_path, text):
    log = pump(tmp_path, text)
    assert (log.values.tolist(), log.actions.tolist()) == ([[1, 5]], [0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NA,5\n1,5\n2,5\n", "line 1: level is missing"),
        ("high,5,hold\n1,5,hold\n2,5,pump\n", "line 1: level is 'high'"),
        ("# weight,height\n1,5\n", "no column for level, load; it has weight, height.* Line 1 is taken as the header"),
        ("# weight height\n1,5\n", "it has weight, height"),
        ("# load,level\n1,5,0\n", "line 1: this reads as a header of 2 names, but the rows have 3"),
        ("# load (t) level (m)\n1 5\n", "line 1: this reads as a header of 4 names"),
        ("load,level\n1,5,0\n1,5,1\n", "line 1: this reads as a header of 2 names"),
        ("time (s) level load action\n0 1 5 0\n", "line 1: this reads as a header of 5 names"),
        ("# level,load\n1,5\n# load,level\n5,1\n", "line 3: this header has the columns in another order"),
        ("level,load\n1,5\nTotal,5\n", "line 3: level is 'Total'"),
        ("obs,action\n[1 5],0\n[1],0\n[2 5],0\n", "line 3: obs has 1 values, but other rows have 2"),
        ("obs,action\n[1 5],0\n,0\n", "line 3: obs is missing"),
        ("obs,action\n[1 ... 5],0\n", "line 2: obs was shortened"),
        ("obs,action\n[1 5 3],0\n", "line 2: the observation has 3 values, but the domain has 2"),
        ("obs_0,obs_2\n1,5\n", "numbered 0, 2"),
        ('Here it is:\n```json\n{"level": 1, "load": 5}\n```\n', "JSON in a code fence"),
    ],
)
def test_faults(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        pump(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "level,load,b,a\n1,5,2,1\n1,5,,\n",
        "level,load,action\n1,5,[1 2]\n1,5,\n",
        "obs,act_0,act_1\n[1 5],1,2\n[1 5],,\n",
    ],
)
def test_heads_and_controls(tmp_path, text):
    assert pump(tmp_path, text, actions={"a": 2, "b": 3}).actions.tolist() == [5, NO_ACTION]
    np.testing.assert_array_equal(pump(tmp_path, text, controls=["a", "b"]).controls, [[1, 2], [np.nan] * 2])


def test_an_observation_is_read_through_the_domains_items():
    factors = [Factor.numerical("angle", 0, 6.2, 0.1), Factor.numerical("spin", -8, 8, 0.5)]
    domain = Domain(factors, items=["spin", "cos(angle)", "sin( angle )", 0.0])
    log = read_states({"obs": [[3, np.cos(5), np.sin(5), 0], [-1, np.cos(1), np.sin(1), 0]]}, domain)
    np.testing.assert_allclose(log.values, [[5, 3], [1, -1]])
    with pytest.raises(InputError, match=r"row 1: entry 3 of the observation is 0\.5"):
        read_states({"obs": [[3, 1, 0, 0.5]]}, domain)
    with pytest.raises(InputError, match="angle cannot be told"):
        read_states({"obs": [[3, 1]]}, Domain(factors, items=["spin", "cos(angle)"]))


def test_an_observation_may_be_an_index():
    log = read_states({"observations": [0, 499], "actions": [1, 2]}, load_domain("Taxi-v4"))
    assert log.states.tolist() == [[0, 0, 0, 0], [4, 4, 4, 3]]
