"""Quality against the labels really spent, and what to buy with a budget."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import StrMethodFormatter

from annoshot.core.console import number
from annoshot.reporting.page import Alert, Block, Chart, ReportTable
from annoshot.reporting.style import GREY, INK, look, panels, shared_legend
from annoshot.reporting.titles import title
from annoshot.settings.study import ALL_LABELS, ANNOTATOR_MODELS
from annoshot.studies.report.view import StudyView
from annoshot.studies.setups import SETUP, where, with_k_as_text

AS_GOOD = 0.005  # A dearer plan must gain more validation F1 than this.
_NO_PLANS = "The recommendation is missing: no setup with two stages or shots has finished all its cells."

# A setup, with the study's headline score as `validation` and `test`
Plan = dict[Any, Any]


def worth_buying(plans: pd.DataFrame) -> list[Plan]:
    """Returns the plans that beat every cheaper one on validation, cheapest first."""
    best: list[Plan] = []
    for plan in plans.sort_values(["labels_used", "validation"], ascending=[True, False]).to_dict("records"):
        if not best or plan["validation"] > best[-1]["validation"] + AS_GOOD:
            best.append(plan)
    return best


def recommend(plans: pd.DataFrame, labels: float) -> Plan | None:
    """Returns the dearest plan worth buying that is affordable, if any is."""
    affordable = worth_buying(plans[plans["labels_used"] <= labels])
    return affordable[-1] if affordable else None


def spending(view: StudyView) -> list[Block]:
    """Recommends full annotators and shots, and shows beside that the best of the other ways to spend as much."""
    plans, baselines = _plans_and_baselines(view)
    if plans.empty:
        return [Alert(_NO_PLANS)]
    best, shown = worth_buying(plans), []
    for plan in best:
        rival = recommend(baselines, plan["labels_used"])
        shown.append(
            {
                "Buy": _purchase(view, plan),
                "Labels": f"{plan['labels_used']:,.0f}",
                "Validation": number(plan["validation"]),
                "Test": number(plan["test"]),
                "Best baseline at that price": title(rival["model"]) if rival else "",
                "Its validation": number(rival["validation"]) if rival else "",
                "Its test": number(rival["test"]) if rival else "",
            }
        )
    caption = (
        f"{view.headline_title} of the plans worth buying: take the last that you can afford. Each beats the one "
        f"before by over {AS_GOOD} on validation. Plans from {plans['labels_used'].min():,.0f} to "
        f"{plans['labels_used'].max():,.0f} labels ran, and oracles are left out."
    )
    score, table = view.results.headline, pd.DataFrame(shown)
    values = with_k_as_text(pd.DataFrame(best)[[*SETUP[:-1], "labels_used", f"val_{score}", score]])
    return [ReportTable("recommendation", caption, table.loc[:, (table != "").any()], values), _chart(view)]


def advice(view: StudyView, labels: int) -> str:
    """Returns what to buy with this many labels."""

    def outcome(plan: Plan) -> str:
        scores = f"{view.f1_title} {number(plan['validation'])} on validation, {number(plan['test'])} on test"
        return f"{_purchase(view, plan)}, which takes {plan['labels_used']:,.0f} ({scores})"

    plans, baselines = _plans_and_baselines(view)
    if plans.empty:
        return _NO_PLANS
    plan, rival = recommend(plans, labels), recommend(baselines, labels)
    if rival and (not plan or rival["validation"] > plan["validation"] + AS_GOOD):
        sentences = [f"With {labels:,} labels: {outcome(rival)}."]
        if plan:
            sentences.append(f"If some annotators join later: {outcome(plan)}.")
    elif plan:
        sentences = [f"With {labels:,} labels: {outcome(plan)}."]
    else:
        cheapest = pd.concat([plans, baselines])["labels_used"].min()
        return f"{labels:,} labels is below the range measured, which starts at {cheapest:,.0f}."
    sentences.append(f"The choice rests on {len(view.annotations.items_in('val')):,} validation texts.")
    if labels > (dearest := plans["labels_used"].max()):
        sentences.append(f"No plan with shots above {dearest:,.0f} labels was measured.")
    return " ".join(sentences)


def _plans_and_baselines(view: StudyView) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the setups that can be bought. One that ran on only some subsets could win by their luck."""
    score = view.results.headline
    setups = where(view.setups).dropna(subset=f"val_{score}")
    most = setups.groupby(["model", "size"])["cells"].transform("max")
    setups = setups[(setups["done"] == most) & ~setups["sampler"].isin(view.results.oracles)]
    setups = setups.assign(
        labels_used=np.ceil(setups["labels_used"]), validation=setups[f"val_{score}"], test=setups[score]
    )
    with_shots = setups["model"].isin(["two_stage", "no_stage1"])
    return setups[with_shots], setups[~with_shots]


def _purchase(view: StudyView, plan: Plan) -> str:
    full, rest = plan["size"], len(view.annotations.annotators) - plan["size"]
    how = f"({plan['method']}, {plan['sampler']})"
    if plan["model"] == "no_stage1":
        return f"no full annotator, and {plan['k']} shots from each of the {rest} {how}"
    if plan["model"] == "multitask" and full < view.team_size:
        return f"{full / view.team_size:.0%} of the labels of every annotator (multitask)"
    if plan["model"] in ANNOTATOR_MODELS:
        return f"{full} in full, and {view.usual_k} shots from each of the other {rest} ({title(**plan).lower()})"
    if plan["model"] != "two_stage":
        return f"every annotator in full ({title(**plan).lower()})"
    annotators = "1 full annotator" if full == 1 else f"{full} full annotators"
    if not plan["k"]:
        return f"{annotators}, and no shots"
    shots = "all" if plan["k"] == ALL_LABELS else plan["k"]
    return f"{annotators}, and {shots} shots from each of the other {rest} {how}"


def _chart(view: StudyView) -> Chart:
    score, setups = view.results.headline, where(view.setups).query("done > 0")
    figure, (axes,) = panels(height=3.6)

    def draw(own: pd.DataFrame, label: str, **style: Any) -> None:
        if len(own):
            own = own.sort_values("labels_used")
            axes.plot(own["labels_used"], own[score], label=label, clip_on=False, **style)

    for series, method in enumerate(view.methods):
        adapted = where(setups, model="two_stage", method=method, sampler=view.main_sampler)
        for _, own in adapted[adapted["k"] < ALL_LABELS].groupby("size"):
            draw(own, f"Both stages, {method}", **look(series))
        unaided = where(setups, model="no_stage1", method=method)
        draw(unaided, f"No stage 1, {method}", linestyle=":", fillstyle="none", **look(series))
    draw(where(setups, model="two_stage", k=0), title("two_stage"), marker="x", linestyle="none", color=INK)
    baselines = setups[(setups["k"] == 0) & (setups["model"] != "two_stage")].groupby("model", sort=False)
    for series, (model, own) in enumerate(baselines, start=len(view.methods)):
        draw(own, title(str(model)), linestyle="--" if len(own) > 1 else "none", markersize=5, **look(series))
    if (constant := view.constant_scores[score]) is not None:
        axes.axhline(constant, color=GREY, linewidth=1, label=view.constant_title)
    axes.set(xlabel="Labels spent, including validation labels", ylabel=f"{view.headline_title} on test", xlim=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    shared_legend(figure)
    caption = "Quality against the labels really spent."
    if view.ks:
        shots = ", ".join(map(str, view.ks))
        caption += f" Each line of both stages is one budget, with the {view.main_sampler} sampler at k = {shots}."
    return Chart("spending", caption, figure)
