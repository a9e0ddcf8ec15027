// Whether scores can be read as probabilities.

import { get, modelPath } from "../api.js";
import { reliabilityChart } from "../charts/curves.js";
import { h } from "../dom.js";
import { capital, range, ratio, sentence, total } from "../format.js";
import { answer, card, figure, message, notice, pair, table, tile, tiles } from "../parts.js";
import { isProvisional } from "../series.js";

const CLOSE = 0.05; // Scores that are off by less on average pass for probabilities.

export async function calibrationSection({ model, scope, metrics }) {
  const { bins, reason, ...found } = await get(modelPath(model.name, "calibration"), scope);
  if (!bins.length) return message("Calibration cannot be measured", h("p", null, sentence(reason)));
  const columns = [
    ["Scores", ({ low, high }) => range([low, high], String)],
    [scope.weigh ? "Amount" : "Count", (bin) => total(bin.count, scope.weigh)],
    ["Mean score", (bin) => ratio(bin.mean_score)],
    ["Share positive", (bin) => ratio(bin.positive_rate)],
  ];
  const pooled = metrics.average ? " All classes pooled." : "";
  const often = scope.weigh ? "for 80% of the amount" : "80% of the time";
  const top = found.top_label_calibration_error;
  return [
    verdict(bins, top ?? found.expected_calibration_error, top != null, metrics),
    tiles(
      top != null && tile("Top-label calibration error", ratio(top), "How far the top score is from its hit rate"),
      tile(
        "Expected calibration error",
        figure(found.expected_calibration_error),
        "The mean distance from the diagonal",
        pooled && "All classes pooled, so the many scores near 0 dilute it",
      ),
      tile("Brier score", figure(found.brier_score), "The mean squared error of the scores"),
    ),
    pair(
      card(
        "Reliability",
        `On the diagonal, a score of 0.8 is positive ${often}.${pooled}`,
        reliabilityChart(bins, scope.weigh),
      ),
      card("Bins", null, table("Calibration bins", columns, bins)),
    ),
    isProvisional(metrics) && notice("Some events still wait for their labels, so these figures may move.", "info"),
  ];
}

function verdict(bins, error, isTop, { estimate, weigh }) {
  const subject = capital(`${weigh ? "by amount, " : ""}${isTop ? "the top score" : "a score"}`);
  const size = `${subject} is off by ${ratio(error)} on average.`;
  const isWhole = estimate?.recall != null && estimate.basis.every((basis) => basis === "labels");
  const say = (tone, headline, ...more) =>
    answer(tone, headline, h("p", null, size, more, !isWhole && " This is over the labelled events alone."));
  if (error < CLOSE) return say(isWhole ? "good" : "", `${subject} can be read as a probability.`);
  const isOff = ({ interval, mean_score: score }) => interval && (score < interval[0] || score > interval[1]);
  if (!bins.some(isOff)) return say("", "There are too few labels to judge the scores.");
  // The high scores decide the direction, since those are the ones that are acted on.
  const lean = bins.reduce((sum, bin) => sum + bin.count * bin.mean_score * (bin.positive_rate - bin.mean_score), 0);
  const [kind, often] = lean > 0 ? ["underconfident", "more"] : ["overconfident", "less"];
  const meaning = ` Its higher scores are right ${often} often than they say.`;
  return say("warn", `${subject} cannot be read as a probability: the model is ${kind}.`, meaning);
}
