"""`annoshot stream` and `annoshot forgetting`, from files to results."""

import json
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from annoshot import InputError, fit_forgetting, stream
from annoshot.settings.loading import load, preset_names
from annoshot.settings.stream import FeatureSettings, StreamDataSettings, StreamSettings
from annoshot.stream_sim import Curve, ForgetfulAnnotator
from annoshot.streams import features
from annoshot.streams.copies import text_families
from annoshot.streams.demo import demo_messages
from annoshot.streams.glove import glove_features, tweet_words
from annoshot.streams.reading import read_stream
from support.processes import ANNOSHOT, Job, run
from support.wandb_server import offline_runs

MANUAL = (Path(__file__).parent.parent / "docs" / "streams.md").read_text()
AWKWARD = "=<b>$50% & more_</b>"
TWEET = 10**11 << 22


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Overrides for a short stream of the user's own, with made-up word vectors."""
    folder, random = tmp_path_factory.mktemp("secret-folder"), np.random.default_rng(0)
    table = demo_messages()[::3].replace({"damage": AWKWARD})
    table.to_csv(folder / "stream.csv", index=False)
    words = sorted({word for text in table["text"] for word in tweet_words(text)})
    (folder / "glove.txt").write_text("".join(f"{w} {' '.join(map(str, random.normal(size=24)))}\n" for w in words))
    files = [f"data.path={folder}/stream.csv", f"model.glove={folder}/glove.txt"]
    return [
        *files,
        "protocol.warm_up=4",
        "seeds=3",
        "workers=1",
        "forgetting.curves=none,fast",
        "tracking.mode=disabled",
    ]


@pytest.fixture(scope="module")
def results(small, tmp_path_factory):
    return stream("custom", [*small, f"out={tmp_path_factory.mktemp('out')}"])


@pytest.fixture
def read(tmp_path):
    def read(content, name="stream.csv", corpus="custom", **settings):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return read_stream(StreamDataSettings(corpus, str(tmp_path / name), **settings))

    return read


def timed(first, second):
    return f'text,label,time\nlate,a,"{first}"\nearly,b,"{second}"\n'


@pytest.mark.parametrize(
    ("late", "early", "seconds", "form"),
    [
        ("2024-01-31 14:05", "2024-01-31", 50_700, None),
        ("2024-01-31T10:00:00Z", "2024-01-31T11:00:00+02:00", 3600, None),
        ("Mon Jul 01 16:10:43 +0000 2013", "Sun Jun 30 16:10:43 +0000 2013", 86_400, None),
        ("1700000000500", "1700000000000", 0.5, None),
        ("10", "9", 1, None),
        ("01/02/2024", "31/01/2024", 86_400, None),
        ("1/13/2024 1:00 PM", "1/13/2024 11:00 AM", 7200, None),
        ("01/03/2024", "02/02/2024", 28 * 86_400, "%d/%m/%Y"),
    ],
)
def test_times_are_read_and_sorted(read, late, early, seconds, form):
    data = read(timed(late, early), time_format=form)
    assert data.texts == ["early", "late"] and data.stream.labels.tolist() == [1, 0]
    assert np.diff(data.stream.seconds) == [seconds]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (timed("01/01/2024", "01/02/2024"), {}, "Line 3 .* '01/02/2024', which could have the day or the month first"),
        (timed("13/01/2024", "01/13/2024"), {}, "Line 3 .* does not have the form"),
        (timed("yesterday", "today"), {}, "Line 2 .* cannot be read as a time"),
        (timed("2024-01-31", ""), {}, "(?s)Line 3 .*data.time_format"),
        (timed("2024-01-31T10:00Z", "2024-01-31T11:00"), {}, "Line 3 .* lacks the time zone"),
        (timed(1, 2), {"label_column": "lable"}, "no column lable .* Did you mean label"),
        (timed(1, 2), {"classes": ["a", "c"]}, "data.classes names 'c'"),
        (timed(1, 2), {"classes": ["a"]}, "2 to 50 classes"),
        ("words,label,time\nx,a,1\n", {}, "data.text_column=words"),
        ("text,label,time\n", {}, "no rows"),
        ("text,label\nx,a\ny,b\n", {}, "needs a column of times or of tweet ids"),
        ("text,label,time,date\nx,a,1,1\ny,b,2,2\n", {}, "data.time_column=time\n.*\n  data.time_column=date"),
        ("text,label,tweet_id\nx,a,3.47E+17\ny,b,3.48E+17\n", {}, "not a whole tweet id"),
    ],
)
def test_a_bad_table_is_refused(read, content, settings, message):
    with pytest.raises(InputError, match=message):
        read(content, **settings)


def test_a_spreadsheets_days_and_row_numbers_are_not_taken_for_seconds(read, tmp_path):
    for late, early in (45_300.5, 45_300), (1, 2):
        read(timed(late, early))
        settings = StreamDataSettings("custom", str(tmp_path / "stream.csv"))
        with pytest.raises(InputError, match="data.time_format=days"):
            read_stream(settings, needs_seconds=True)
        seconds = read_stream(replace(settings, time_format="days"), needs_seconds=True).stream.seconds
        assert np.diff(seconds) == [abs(late - early) * 86_400]


def test_na_is_no_class_of_a_stream_unless_it_is_named(read):
    content = "comment,label,time\nx,EU,1\ny,NA,2\nz,AS,3\n"
    assert read(content).stream.classes == ("AS", "EU")
    assert read(content, classes=["EU", "NA"]).texts == ["x", "y"]


def test_crisislex_as_released(read, tmp_path):
    rows = [(2**22 * 1000, "Caution and advice"), (0, "Other Useful Information"), (5, "Not labeled")]
    content = "Tweet ID, Tweet Text, Information Source, Information Type, Informativeness\n" + "".join(
        f'"{TWEET + later}","Made up, {later}",Media,{label},Related and informative\n' for later, label in rows
    )
    data = read(content, "2013_Made_up_floods-tweets_labeled.csv", "crisislex")
    assert data.stream.seconds.tolist() == [1388834974.657, 1388834975.657]
    assert data.notes == ["Rows left out for their class: 1"]
    assert read_stream(StreamDataSettings("crisislex", str(tmp_path), "made up")).texts == data.texts
    with pytest.raises(InputError, match="must pick one of 2013_Made_up_floods"):
        read_stream(StreamDataSettings("crisislex", str(tmp_path), "alberta"))


def test_crisismmd_as_released(read):
    rows = [
        (0, "affected_individuals", 1, '"An open quote'),
        (0, "affected_individuals", 1, '"An open quote'),
        (1, "not_humanitarian", 0.9, 'Plain "text"'),
        (2, "not_humanitarian", 0.4, "Doubtful"),
        (3, "vehicle_damage", 1, "Another class"),
        (4, "", "", "Unlabelled"),
        (5, "affected_individuals", 1, "Disputed"),
        (5, "not_humanitarian", 1, "Disputed"),
    ]
    lines = [f"{TWEET + n}\t{TWEET + n}_{row}\t{a}\t{b}\t{c}\r\n" for row, (n, a, b, c) in enumerate(rows)]
    content = "tweet_id\timage_id\ttext_human\ttext_human_conf\ttweet_text\r\n" + "".join(lines)
    data = read(content, "storm_final_data.tsv", "crisismmd", min_confidence=0.5)
    assert data.texts == ['"An open quote', 'Plain "text"'] and len(data.notes) == 4


def test_the_real_floods(corpora):
    for event, items in {"alberta": 913, "colorado": 901, "queensland": 892}.items():
        data = read_stream(StreamDataSettings("crisislex", str(corpora), event))
        assert (len(data.texts), len(data.stream.classes)) == (items, 6)


def test_retweets_and_duplicates_share_a_family():
    text = "The old bridge at Millbrook is closed & will stay closed until Friday"
    copies = [
        text.upper() + "!",
        f"RT @a: {text.replace('&', '&amp;')} http://t.co/x",
        f"Oh no RT @b: RT @a: {text} via @c",
        f"Look “@a: {text}” #flood #news",
        f"RT @a: {text[:47]}…",
        f"RT @a: {text[:56]} ... http://t.co/y",
    ]
    others = ["The old bridge...", "The old bridge at Millbrook is open", "😀", "😢", "洪水"]
    families = text_families([text, *copies, *others])
    assert len(set(families[:7])) == 1 and len(set(families)) == 6
    assert len(set(text_families(["Hello", "RT @a: hello"]))) == 1


def test_glove_vectors_are_averaged(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("flood 1 0\n\x85 9 9\n<user> 0 3\n<url> 2 0\n<hashtag> 0 1\nbroken 1\n", encoding="utf-8")
    assert glove_features(path, ["@a FLOOD http://t.co/1 zzz", "#flood", "zzz"]).tolist() == [
        [1, 1],
        [0.5, 0.5],
        [0, 0],
    ]
    for texts, message in (["flood broken"], "Line 6 .* 2 numbers"), (["zzz"], "no word of these texts"):
        with pytest.raises(InputError, match=message):
            glove_features(path, texts)


def test_features_are_cached_for_each_model(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ANNOSHOT_CACHE", str(tmp_path / "cache"))
    texts, glove = ["lovely work", "fix the chart", "lovely work"], tmp_path / "glove.txt"

    def encoded(**model):
        return features.cached_features(texts, FeatureSettings(**model)).tolist(), "Encoding" in capsys.readouterr().out

    vectors, missed = encoded(encoder=str(encoder))
    assert missed and vectors[0] == vectors[2] != vectors[1] and np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert encoded(encoder=str(encoder)) == (vectors, False)
    next(tmp_path.rglob("*.npy")).write_bytes(b"")
    assert encoded(encoder=str(encoder)) == (vectors, True)
    for line, vector in ("work 2 0", [1, 0]), ("work 0 0.5", [0, 1]):
        glove.write_text(line)
        assert encoded(glove=str(glove)) == ([vector, [0, 0], vector], True)


def test_the_tables_agree_and_budgets_are_equal(results):
    summary = pd.read_csv(results.folder / "summary.csv")
    assert list(summary) == ["strategy", "forgetting", "seed", "labels", "error_rate", "auc", "macro_f1"]
    assert len(summary) == 24 and (summary.groupby("seed")["labels"].nunique() == 1).all()
    assert ((summary["error_rate"] > 0) == (summary["forgetting"] == "fast")).all()
    totals = results.class_errors.groupby(["strategy", "forgetting", "seed"], sort=False)[["labels", "errors"]].sum()
    assert (totals["errors"] / totals["labels"]).tolist() == pytest.approx(summary["error_rate"].tolist())
    assert (results.curves.query("interval == 0").groupby("seed")["auc"].nunique() == 1).all()


def test_comparisons_are_paired(results):
    ours, theirs = (results.by_seed(name, "fast") for name in ("forgetting_aware", "uncertainty"))
    gain = results.gain("forgetting_aware", "uncertainty", "fast")
    assert gain[1:] == pytest.approx(ttest_rel(ours, theirs).confidence_interval())
    aucs = {("uncertainty", "none"): 0.9, ("uncertainty", "fast"): 0.8, ("random", "fast"): 0.875}
    rows = [(*cell, seed, auc - seed / 10) for cell, auc in aucs.items() for seed in range(3)]
    known = replace(results, summary=pd.DataFrame(rows, columns=["strategy", "forgetting", "seed", "auc"]))
    assert known.won_back("random", "fast") == pytest.approx([0.75] * 3)


def test_class_names_stay_text_in_the_report(results):
    report = results.folder / "report"
    page = (report / "index.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;$50%" in page and page.count("<img") == 3
    assert r"\$50\% \& more\_" in (report / "tables" / "class-errors.tex").read_text()
    assert f"'{AWKWARD}" in (results.folder / "class_errors.csv").read_text()


def test_a_folder_continues_its_own_experiment_only(small, tmp_path):
    curve = ["forgetting.alpha=0", "forgetting.beta=-50", "forgetting.gamma=1", "forgetting.curves=none"]
    settings = [*small, *curve, "strategies=random", f"out={tmp_path}"]
    assert stream("custom", [*settings, "seeds=1"]).summary["error_rate"].tolist() == [0, 1]
    written = (tmp_path / "seeds" / "0.json").stat().st_mtime_ns
    assert len(stream("custom", settings).summary) == 6
    assert (tmp_path / "seeds" / "0.json").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="strategy.c was 0.1 and is now 1"):
        stream("custom", [*settings, "strategy.c=1"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("protocol.warm_up=20", r"needs 20 items of each class .* 'missing people' has \d+\. Lower protocol.warm_up"),
        ("forgetting.alpha=1", "needs all of"),
        ("strategy.region_low=0.8", "must be below"),
        ("data.corpus=demo", "annoshot stream custom"),
        ("data.path=null", "data.path=FILE"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(small, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        stream("custom", [*small, change, f"out={tmp_path}/out"])
    assert not (tmp_path / "out").exists()


def test_the_presets_load_and_the_manual_has_every_setting():
    presets = {name: load(StreamSettings, name) for name in preset_names(StreamSettings)}
    assert presets["crisislex-paper"].data.corpus == "crisislex"
    keys = [key for key in presets["demo"].flat() if not key.startswith("tracking.")]
    assert [name for name in (*presets, *keys) if f"`{name}`" not in MANUAL] == []


def test_a_log_is_fitted_by_person_and_in_order_of_time(tmp_path):
    random, curve, sessions = np.random.default_rng(0), Curve(0.02, 3, 0.8), []
    for person in range(3):
        truth, seconds = random.choice(4, 1500, p=[0.5, 0.3, 0.15, 0.05]), random.integers(5, 30, 1500).cumsum()
        names, given = np.array(list("abcd")), ForgetfulAnnotator(curve, 4, person)(truth, seconds)
        sessions.append(
            pd.DataFrame({"Annotator": person, "Time": seconds, "Label": names[given], "Gold": names[truth]})
        )
    log = pd.concat(sessions, ignore_index=True).sample(frac=1, random_state=0)
    log.loc[range(20), "Gold"] = None
    log.to_csv(tmp_path / "log.csv", index=False)
    fit = fit_forgetting(tmp_path / "log.csv", ["clock=seconds"])
    assert fit.labels == 4480 and fit == fit_forgetting(log, {"clock": "seconds"})
    spelt = log.fillna({"Gold": "NA"}).rename(columns={"Annotator": "rater"})
    assert fit == fit_forgetting(spelt.assign(Label=log["Label"].str.upper()), ["clock=seconds"])
    assert all(low <= getattr(curve, name) <= high for name, (low, high) in fit.intervals.items())
    suggested = load(StreamSettings, "demo", str(fit).partition("annoshot stream ")[2].split()).forgetting
    assert (suggested.alpha, suggested.clock) == (pytest.approx(curve.alpha, rel=0.2), "seconds")
    for table, overrides, message in [
        (log.head(10), [], "at least 30"),
        (log.drop(columns="Gold"), [], "holds the gold"),
        (log.drop(columns="Time"), ["clock=seconds"], "needs a column of times"),
        (log.assign(Gold=1), [], "name classes alike"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_forgetting(table, overrides)


@pytest.mark.slow
def test_workers_and_an_interruption_change_nothing(small, results, tmp_path):
    command = [ANNOSHOT, "stream", "custom", *small, "workers=2", f"out={tmp_path}"]
    with Job([*command, "seeds=500"]) as job:
        job.wait_for((tmp_path / "seeds" / "0.json").exists)
        job.process.send_signal(signal.SIGTERM)
        assert job.finish() == 143 and "Traceback" not in job.output
    run(command)
    assert (tmp_path / "curves.csv").read_bytes() == (results.folder / "curves.csv").read_bytes()


@pytest.mark.slow
def test_wandb_gets_the_scores_and_nothing_private(small, tmp_path):
    results = stream("custom", [*small, "strategies=uncertainty", "tracking.mode=offline", f"out={tmp_path}"])
    parent, child = offline_runs(tmp_path)
    auc = pytest.approx(results.by_seed("uncertainty", "fast").mean())
    assert parent["history"][0]["fast/uncertainty/auc"] == auc and child["history"][-1]["stream/auc_fast"] == auc
    sent = json.dumps([parent, child], default=str) + "".join(map(Path.read_text, tmp_path.rglob("*.table.json")))
    assert "class-1" in sent and not re.search("secret-folder|stream.csv|sympathy|Millbrook", sent)


@pytest.mark.slow
def test_the_manuals_live_example(encoder, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    code = code.replace("sentence-transformers/all-MiniLM-L6-v2", str(encoder))
    assert "Curve(alpha=" in run([sys.executable, "-c", code], cwd=tmp_path)
