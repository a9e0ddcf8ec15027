// The alerts that are firing now, at the top of a page.

import { h } from "../dom.js";
import { ago, count, sentence } from "../format.js";
import { badge, link, muted } from "../parts.js";
import { describeFiring } from "../rules.js";

const MOST = 3;

/** Each leads to its rule, keeping the rest of `view`. */
export function banners(alerts, view) {
  const firing = alerts.filter(({ state }) => state === "firing");
  const line = (alert) =>
    link({ ...view, model: alert.model, tab: "alerts", rule: alert.name }, [
      badge("firing"),
      h("strong", null, view.model ? alert.name : `${alert.model} / ${alert.name}`),
      h("span", { class: "grow" }, sentence(describeFiring(alert))),
      muted(alert.muted && "muted · ", alert.since && `fired ${ago(alert.since)}`),
    ]);
  const rest = firing.length > MOST && h("p", { class: "muted" }, `And ${count(firing.length - MOST)} more.`);
  return (
    firing.length > 0 &&
    h("section", { class: "banners", "aria-label": "Firing alerts" }, firing.slice(0, MOST).map(line), rest)
  );
}
