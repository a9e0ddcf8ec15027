// Chooses the events that a model's sections are about.

import { h } from "../dom.js";
import { byName, iso, period } from "../format.js";
import { ask, fields, input } from "../forms.js";
import { link, muted, pills, select } from "../parts.js";
import { currentView, go, inSegment, narrowed, overPeriod, overWindow } from "../view.js";
import { weighSwitch } from "./amounts.js";

const WINDOWS = ["1h", "6h", "24h", "7d", "30d", "90d", "all"];

export function filters(model, view, metrics, ignored) {
  // Each class and version has a threshold of its own, so one that is being tried stays behind.
  const choose = (by) => (value) => go({ ...narrowed(currentView(), by, value), threshold: undefined });
  const named = (values) => values.toSorted(byName).map((value) => [value, value]);
  const primary = model.primary_version;
  const served = !view.version && metrics.version ? `As served: ${metrics.version}` : "As served";
  const pooled = primary
    ? [
        ["", served],
        ["*", "All, pooled"],
        [primary, `${primary} (primary)`],
      ]
    : [["", "All"]];
  const versions = [...pooled, ...named(model.versions.filter((version) => version !== primary))];
  const segment = ([key, values]) => {
    const chosen = view.segment.filter((pair) => pair.startsWith(`${key}:`)).map((pair) => pair.slice(key.length + 1));
    const narrow = (value) => go(inSegment(currentView(), key, value));
    return select(key, [["", "All"], ...named(values)], chosen.join(", "), narrow);
  };
  const offers = (name, values) => values.length > 0 && !ignored.includes(name);
  const tried = view.threshold && !ignored.includes("threshold") && metrics.threshold != null;
  // A multiclass model has no threshold for all its classes at once.
  const perClass = view.tab === "threshold" && model.task === "multiclass";
  const classes = [...(perClass ? [] : [["", "All"]]), ...named(model.seen_classes)];
  return h(
    "div",
    { class: "row filters" },
    windows(view, metrics),
    model.has_amounts && !ignored.includes("weigh") && weighSwitch(view),
    h("button", { class: "period", onclick: () => askPeriod(metrics) }, "Pin a period…"),
    tried &&
      link({ ...view, threshold: undefined }, `Threshold ${view.threshold} ✕`, {
        class: "button chosen",
        "aria-label": `Threshold ${view.threshold}: go back to the model's`,
      }),
    offers("version", model.versions) && select("version", versions, view.version ?? "", choose("version")),
    offers("class", model.seen_classes) &&
      select("class", classes, view.class ?? (perClass ? model.seen_classes[0] : ""), choose("class")),
    Object.entries(model.segments).map(segment),
  );
}

function windows(view, metrics) {
  const current = view.start || view.end ? null : (view.window ?? "24h");
  const choices = WINDOWS.map((name) => [name === "all" ? "All" : name, overWindow(view, name), name === current]);
  if (!WINDOWS.includes(current)) choices.push([current ?? period(metrics.start, metrics.end), view, true]);
  return pills("Window", choices);
}

function askPeriod({ start, end }) {
  const time = (label, name, value) =>
    input(label, name, iso(value).slice(0, 16), { type: "datetime-local", required: true });
  ask({
    title: "Pin a period",
    content: [
      muted("The page's address then names these times. A link shows the same figures later, or says what changed."),
      h("div", { class: "wide" }, fields(time("From (UTC)", "start", start), time("To (UTC)", "end", end))),
    ],
    confirm: "Pin",
    run: (chosen) => go(overPeriod(currentView(), ...[chosen.start, chosen.end].sort().map((one) => `${one}:00Z`))),
  });
}
