// Chooses the events that a model's sections are about.

import { h } from "../dom.js";
import { moment } from "../format.js";
import { pills, select } from "../parts.js";
import { currentView, go, inSegment, narrowed, overWindow } from "../view.js";

const WINDOWS = ["1h", "6h", "24h", "7d", "30d", "90d", "all"];

export function filters(model, view) {
  const choose = (by) => (value) => go(narrowed(currentView(), by, value));
  const named = (values) => values.toSorted().map((value) => [value, value]);
  const primary = model.primary_version;
  const pooled = primary
    ? [
        ["", `${primary} (primary)`],
        ["*", "All, pooled"],
      ]
    : [["", "All"]];
  const versions = [...pooled, ...named(model.versions.filter((version) => version !== primary))];
  const segment = ([key, values]) => {
    const chosen = view.segment.filter((pair) => pair.startsWith(`${key}:`)).map((pair) => pair.slice(key.length + 1));
    const narrow = (value) => go(inSegment(currentView(), key, value));
    return select(key, [["", "All"], ...named(values)], chosen.join(", "), narrow);
  };
  return h(
    "div",
    { class: "row filters" },
    windows(view),
    model.versions.length > 0 && select("version", versions, view.version ?? "", choose("version")),
    model.seen_classes.length > 0 &&
      select("class", [["", "All"], ...named(model.seen_classes)], view.class ?? "", choose("class")),
    Object.entries(model.segments).map(segment),
  );
}

function windows(view) {
  const ranged = view.start || view.end;
  const current = ranged ? null : (view.window ?? "24h");
  const choices = WINDOWS.map((name) => [name === "all" ? "All" : name, overWindow(view, name), name === current]);
  const written = (time) => (Number.isNaN(Date.parse(time)) ? (time ?? "…") : moment(time));
  if (!WINDOWS.includes(current))
    choices.push([current ?? `${written(view.start)} to ${written(view.end)}`, view, true]);
  return pills("Window", choices);
}
