// The alerts that are firing now, at the top of a page.

import { h } from "../dom.js";
import { ago, count, sentence } from "../format.js";
import { badge, link, muted } from "../parts.js";
import { describeFiring, getHistory } from "../rules.js";
import { onTab } from "../view.js";

const MOST = 3;

/** Says in a sentence what a firing alert found. */
export async function firingWords(alert) {
  const group = alert.groups[0]?.group ?? null;
  const fired = (await getHistory(alert)).history.find((one) => one.state === "firing" && one.group === group);
  return sentence(describeFiring(alert, fired));
}

/** Each leads to its page, keeping the rest of `view`. */
export async function banners(alerts, view) {
  const firing = alerts.filter(({ state }) => state === "firing");
  const line = async (alert) =>
    link(onTab({ ...view, model: alert.model }, "alerts", { rule: alert.name }), [
      badge("firing"),
      h("strong", null, view.model ? alert.name : `${alert.model} / ${alert.name}`),
      h("span", { class: "grow" }, await firingWords(alert)),
      muted(alert.muted && "muted · ", alert.since && `fired ${ago(alert.since)}`),
    ]);
  const lines = await Promise.all(firing.slice(0, MOST).map(line));
  const rest = firing.length > MOST && h("p", { class: "muted" }, `And ${count(firing.length - MOST)} more.`);
  return firing.length > 0 && h("section", { class: "banners", "aria-label": "Firing alerts" }, lines, rest);
}
