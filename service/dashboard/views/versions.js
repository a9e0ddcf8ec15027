// Whether to promote a version, and all the versions side by side.

import { change, get, modelPath, unlessRefused } from "../api.js";
import { h } from "../dom.js";
import { byName, count, metricName, named, percent, range, sentence, signed } from "../format.js";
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
// Old versions are pooled under this name, which can be neither compared nor promoted.
const FOLDED = "__other__";
const OF_POOLING = ["score_scale", "versions_overlap"];

export const versionsSection = (context) => Promise.all([comparison(context), breakdown(context, "version")]);

async function comparison(context) {
  const { model, view, scored } = context;
  const versions = model.versions.filter((version) => version !== FOLDED);
  if (!versions.length) return null;
  const baseline = [view.baseline, model.live_version].find((one) => versions.includes(one)) ?? versions[0];
  const others = versions.filter((version) => version !== baseline);
  if (!others.length) return answer("", `${baseline} is the only version.`);
  const version = others.includes(view.candidate) ? view.candidate : others.at(-1);
  const compare = (match) =>
    get(modelPath(model.name, "compare"), { ...scored, version, baseline_version: baseline, match });
  // Scores on another scale flag more or less at one threshold, which says nothing of which version is better.
  const tunable = (model.task !== "multiclass" || scored.class) && context.metrics.average_precision != null;
  const atRate = tunable && (await compare("flag_rate").catch(unlessRefused));
  const compared = atRate || (await compare());
  const { matched, like_traffic: like } = compared;
  const paired = like.basis === "shared_ids";
  // The differences on shared ids rest on the same data. Only the problems of pooling leave them sound.
  const problem = context.metrics.problems.find(({ code, affects }) => affects.length && !OF_POOLING.includes(code));
  const doubt = problem
    ? problemTitle(problem.code).toLowerCase()
    : matched?.skips_hard_events && `${version} left out events that are harder than the rest`;
  const judged = JUDGED.filter((name) => like.differences[name].interval);
  const { tone, headline } = doubt
    ? { tone: "warn", headline: `Do not decide yet: ${doubt}.` }
    : verdict(like.differences, judged, version, baseline, scored.weigh);
  const cautions = paired ? matched.warnings : [];
  const reason = !judged.length && like.undefined.recall !== cautions.join("; ") && like.undefined.recall;
  // Each side's figures are those on like traffic where the reply has them, and else those of its own events.
  const theirs = { ...estimated(compared.baseline), ...like.baseline };
  const ours = { ...estimated(compared.candidate), ...like.candidate, ...(!paired && { threshold: like.threshold }) };
  const heading = (name, { threshold }) => (threshold == null ? name : `${name} at ${threshold}`);
  const columns = [
    ["Metric", (name) => metricName(name, scored.weigh)],
    [heading(baseline, theirs), (name) => metric(theirs, name)],
    [heading(version, ours), (name) => metric(ours, name)],
    [
      paired ? "Difference on shared ids" : "Difference",
      (name) => figure(like.differences[name].value, like.undefined[name], signed),
    ],
    ["95% interval", (name) => like.differences[name].interval && range(like.differences[name].interval, signed)],
  ];
  const without = compared.baseline.average ? "at the threshold of each class" : "as served";
  const decided = theirs.threshold == null ? without : `at threshold ${theirs.threshold}`;
  const grounds = [
    atRate &&
      `${baseline} flags ${percent(theirs.flag_rate)} of events ${decided}, ` +
        `and ${version} flags ${percent(ours.flag_rate)} at ${ours.threshold}.`,
    paired
      ? `The differences are over the ${count(matched.ids)} labelled ids that both scored.`
      : `The comparison is ${like.description}.`,
  ];
  const choice = (label, name, options, value) =>
    select(
      label,
      options.toSorted(byName).map((one) => [one, one]),
      value,
      (chosen) => go({ ...currentView(), [name]: chosen }),
    );
  const threshold = atRate && like.basis && model.task === "binary" ? ours.threshold : null;
  const promotion = () => promote(model, version, threshold);
  const locked = whyLocked(context.access, context.access.declared_settings);
  return answer(
    tone,
    headline,
    reason && h("p", null, sentence(reason)),
    like.basis && h("p", null, grounds.filter(Boolean).join(" ")),
    warnings(cautions),
    like.basis && table("Comparison of versions", columns, SHOWN),
    row(
      version !== model.primary_version &&
        action(`Make ${version} primary`, locked, promotion, tone === "good" && "primary"),
      others.length > 1 && choice("Compare", "candidate", others, version),
      choice("Baseline", "baseline", versions, baseline),
      lockNote(locked),
    ),
  );
}

function verdict(differences, judged, version, baseline, weigh) {
  if (!judged.length) return { tone: "", headline: `No verdict on ${version} against ${baseline}.` };
  const clear = (sign) =>
    judged.filter((name) => {
      const { value, interval } = differences[name];
      return interval.every((end) => sign * end > 0) && sign * value > NEGLIGIBLE;
    });
  const [gains, losses] = [clear(1), clear(-1)];
  const list = (names) =>
    new Intl.ListFormat("en-GB").format(names.map((name) => named(name))) + (weigh ? " by amount" : "");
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
