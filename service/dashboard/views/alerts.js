// A model's rules, and for the chosen one its groups, history and backtest.

import { h } from "../dom.js";
import { ago, count, moment, percent, ratio, sentence } from "../format.js";
import { TEXT, badge, blank, card, figure, link, message, muted, table } from "../parts.js";
import { describeRule, getHistory, groupName, viewOf, writerOf } from "../rules.js";
import { narrowed } from "../view.js";
import { backtestCard } from "./backtest.js";

const FIRST_CHANGES = 10;

export async function alertsSection({ model, alerts, view }) {
  if (!alerts.length) {
    const route = h("code", null, "PUT /v1/models/{model}/alerts/{name}");
    return message("No rules", h("p", null, "Nothing watches this model. Add a rule with ", route, "."));
  }
  const alert = alerts.find(({ name }) => name === view.rule) ?? alerts[0];
  const { history } = await getHistory(alert);
  const name = (one) => [
    link({ ...view, rule: one.name }, one.name, { "aria-current": one === alert && "true" }),
    h("div", { class: "muted" }, describeRule(one.rule), one.default && " (built in)", one.muted && " · muted"),
  ];
  const group = (one) => link(viewOf(alert, one.group, one.state === "firing" && one.since), one.group ?? "none");
  return [
    card("Rules", null, table("Rules", [["Rule", name], ...stateColumns((one) => one.rule)], alerts)),
    h(
      "div",
      { class: "stack", "data-key": alert.name },
      card(`History of ${alert.name}`, null, changes(alert, history, view)),
      alert.groups.length > 0 &&
        card(
          `Each ${alert.rule.for_each}`,
          null,
          table("Groups", [[alert.rule.for_each, group], ...stateColumns(() => alert.rule)], alert.groups),
        ),
      backtestCard(model, alert),
    ),
  ];
}

function stateColumns(ruleOf) {
  const state = (one) => [badge(one.state), one.reason && h("div", { class: "muted" }, sentence(one.reason))];
  const ofDrops = (cell) => (one) => ruleOf(one).drop != null && cell(one);
  return [
    ["State", state, TEXT],
    ["Since", ({ since }) => since && ago(since)],
    ["Value", (one) => figure(one.value, one.reason, writerOf(ruleOf(one)))],
    ["Baseline", ofDrops((one) => figure(one.baseline?.value, one.reason))],
    ["Detectable drop", ofDrops((one) => figure(one.smallest_detectable_drop, one.reason ?? "too few labels of late"))],
  ];
}

function changes(alert, history, view) {
  if (!history.length) return blank("this rule has not fired");
  const shown = view.rows === "all" ? history : history.slice(0, FIRST_CHANGES);
  return [
    h(
      "ol",
      { class: "history" },
      shown.map((change) => entry(alert, change)),
    ),
    shown.length < history.length && h("p", { class: "more" }, link({ ...view, rows: "all" }, "Show earlier changes")),
  ];
}

function entry(alert, { id, state, group, at, summary, evidence, muted: silent }) {
  const target = viewOf(alert, group, evidence.likely_start ?? evidence.start ?? at);
  const facts = [
    `${moment(at)} UTC`,
    evidence.rows != null && `judged on ${count(evidence.rows)} events`,
    silent && "muted, so nobody was told",
  ];
  const contributor = ({ by, group: value, share, baseline, value: now }) =>
    h(
      "li",
      null,
      link(narrowed(target, by, value), `${by} ${value}`),
      muted(` ${ratio(now)}, from ${ratio(baseline)} · ${percent(share)} of the loss`),
    );
  const subject = alert.rule.for_each ? groupName(alert.rule, group) : "the data";
  return h(
    "li",
    { "data-key": id },
    badge(state),
    h(
      "div",
      { class: "grow" },
      h("p", null, summary),
      h("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
      h("ul", null, evidence.contributors.map(contributor)),
    ),
    link(target, `Show ${subject}`, { class: "button" }),
  );
}
