// Whether to promote a version, and all the versions side by side.

import { change, get, modelPath, unlessRefused } from "../api.js";
import { h } from "../dom.js";
import { METRICS, byName, count, named, percent, range, signed } from "../format.js";
import { action, ask, lockNote, tick, whyLocked } from "../forms.js";
import { answer, figure, metric, row, select, table, warnings } from "../parts.js";
import { problemTitle } from "../problems.js";
import { estimated } from "../series.js";
import { currentView, go } from "../view.js";
import { breakdown } from "./breakdown.js";
import { thresholdOf } from "./threshold.js";

const JUDGED = ["recall", "precision", "average_precision"];
const SHOWN = [...JUDGED, "roc_auc"];
// Flag rates are matched on a grid of thresholds, which alone can leave a difference of this size.
const NEGLIGIBLE = 0.002;
const OF_POOLING = ["score_scale", "versions_overlap"];

export const versionsSection = (context) => Promise.all([comparison(context), breakdown(context, "version")]);

async function comparison(context) {
  const { model, view, scored } = context;
  const baseline = model.versions.includes(model.primary_version) ? model.primary_version : model.versions[0];
  const others = model.versions.filter((version) => version !== baseline);
  if (!others.length) return answer("", `${baseline} is the only version.`);
  const version = others.includes(view.candidate) ? view.candidate : others.at(-1);
  const compare = (match) =>
    get(modelPath(model.name, "compare"), { ...scored, version, baseline_version: baseline, match });
  // Scores on another scale flag more or less at one threshold, which says nothing of which version is better.
  const tunable = (model.task !== "multiclass" || scored.class) && context.metrics.average_precision != null;
  const atRate = tunable && (await compare("flag_rate").catch(unlessRefused));
  const compared = atRate || (await compare());
  const { candidate, baseline: base, matched } = compared;
  // Pairs decide. But where they are a small part of the window and agree with it, the whole window is shown.
  const toneOf = (side) => verdict(side.differences, version, baseline).tone;
  const aside = matched && matched.ids < matched.only_candidate && toneOf(matched) === toneOf(compared);
  const paired = matched && !matched.distorted && !aside;
  const cautions = matched && (!aside || matched.distorted || matched.skips_hard_events) ? matched.warnings : [];
  const { differences } = paired ? matched : compared;
  // The differences on shared ids rest on the same data. Only the problems of pooling leave them sound.
  const problem = context.metrics.problems.find(({ code, affects }) => affects.length && !OF_POOLING.includes(code));
  const doubt = problem
    ? problemTitle(problem.code).toLowerCase()
    : matched?.skips_hard_events && `${version} left out events that are harder than the rest`;
  const { tone, headline } = doubt
    ? { tone: "warn", headline: `Do not decide yet: ${doubt}.` }
    : verdict(differences, version, baseline);
  const heading = (name, { threshold }) => (threshold == null ? name : `${name} at ${threshold}`);
  const columns = [
    ["Metric", (name) => METRICS[name]],
    [heading(baseline, base), (name) => metric(estimated(compared.baseline), name)],
    [heading(version, candidate), (name) => metric(estimated(compared.candidate), name)],
    [
      paired ? "Difference on shared ids" : "Difference",
      (name) => figure(differences[name].value, "one side is unknown", signed),
    ],
    ["95% interval", (name) => differences[name].interval && range(differences[name].interval, signed)],
  ];
  const grounds = [
    atRate &&
      `${baseline} flags ${percent(base.flag_rate)} of events at threshold ${base.threshold ?? "of each class"}, ` +
        `and ${version} flags ${percent(candidate.flag_rate)} at ${candidate.threshold}.`,
    paired
      ? `The differences are over the ${count(matched.ids)} labelled ids that both scored.`
      : `The intervals treat the two as separate samples${matched ? `, though they share ${count(matched.ids)} ids` : ""}.`,
  ];
  const choose = (chosen) => go({ ...currentView(), candidate: chosen });
  const options = others.toSorted(byName).map((name) => [name, name]);
  const locked = whyLocked(context.access, context.access.declared_settings);
  const threshold = atRate && model.task === "binary" ? candidate.threshold : null;
  return answer(
    tone,
    headline,
    h("p", null, grounds.filter(Boolean).join(" ")),
    warnings(cautions),
    table(
      "Comparison of versions",
      columns,
      SHOWN.filter((name) => differences[name]),
    ),
    row(
      action(`Make ${version} primary`, locked, () => promote(model, version, threshold), tone === "good" && "primary"),
      others.length > 1 && select("Compare", options, version, choose),
      lockNote(locked),
    ),
  );
}

function verdict(differences, version, baseline) {
  const judged = JUDGED.filter((name) => differences[name]?.interval);
  if (!judged.length) return { tone: "", headline: `Too few labels to compare ${version} with ${baseline}.` };
  const clear = (sign) =>
    judged.filter((name) => {
      const { value, interval } = differences[name];
      return interval.every((end) => sign * end > 0) && sign * value > NEGLIGIBLE;
    });
  const [gains, losses] = [clear(1), clear(-1)];
  const list = (names) => new Intl.ListFormat("en-GB").format(names.map(named));
  if (gains.length && losses.length)
    return { tone: "warn", headline: `A trade-off: ${version} has better ${list(gains)}, and worse ${list(losses)}.` };
  if (gains.length) return { tone: "good", headline: `Promote ${version}: it beats ${baseline} on ${list(gains)}.` };
  if (losses.length) return { tone: "warn", headline: `Keep ${baseline}: ${version} has worse ${list(losses)}.` };
  return { tone: "", headline: `No clear difference between ${version} and ${baseline}.` };
}

function promote(model, version, threshold) {
  const moves = threshold != null && threshold !== thresholdOf(model, version);
  ask({
    title: `Make ${version} the primary version?`,
    content: [
      h("p", null, `Rules and figures that name no version will follow ${version}. Your own serving is not changed.`),
      moves && tick("checkbox", "threshold", "yes", false, `Also set its threshold to ${threshold}, as compared here`),
    ],
    confirm: "Make it primary",
    grave: true,
    run: async (values) => {
      await change("PATCH", modelPath(model.name), {
        primary_version: version,
        ...(values.threshold && { version_thresholds: { [version]: threshold } }),
      });
      return `${version} is the primary version.`;
    },
  });
}
