// One workflow: what it has spent, what stopped it, its sub-agents and its decisions.

import { Failure, get, now, pathOf } from "./api.js";
import { MEASURES, bar, hasExpired, stateBadge } from "./budget.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { amounts, count, dollars, span, time, words } from "./format.js";
import { linkTo } from "./route.js";
import { ticketTable } from "./tickets.js";
import { Timeline } from "./timeline.js";
import { Tree, actions, descendantsOf } from "./tree.js";
import { empty, heading, table, whenLoaded } from "./widgets.js";

/** @typedef {import("./api.js").Id} Id */
/** @typedef {import("./api.js").Status} Status */

/**
 * @param {Id} id
 * @returns {import("./route.js").View}
 */
export function workflowView(id) {
  /** @type {Feed<Status | null>} */
  const own = new Feed(() => get(pathOf(id)).catch(unlessNotFound));
  const tree = new Tree(() => descendantsOf(`${id.tenant}/${id.workflow}`));
  const timeline = new Timeline(id);
  /** @type {Feed<import("./api.js").Tickets>} */
  const open = new Feed(() => get("tickets", { state: "open", ...id }));

  /** @param {Status} status */
  function details(status) {
    const tickets = open.data?.tickets ?? [];
    const branch = tree.feed.data;
    const rest = branch?.next_cursor && h("span.muted", {}, "Those that have spent most");
    const side = [heading("h2", "Terms"), terms(status), models(status)];
    return [
      stop(status),
      h("div.meters", { key: "meters" }, meters(status)),
      tickets.length > 0 &&
        h("section.stack", { key: "tickets" }, heading("h2", "Open tickets"), ticketTable(tickets)),
      branch?.workflows[0] &&
        h("section.stack", {}, heading("h2", "Sub-agents", rest), tree.render(branch, id.workflow)),
      h(
        "div.columns",
        { key: "columns" },
        h("section.stack", {}, timeline.render()),
        h("aside.stack", {}, side),
      ),
    ];
  }

  function render() {
    const title = h("h1.id", {}, id.workflow.split("~").at(-1));
    const controls = own.data && [stateBadge(own.data), actions(own.data)];
    const advice = "A workflow is known from its first call, until its retention ends.";
    return [
      h("div", { key: "title" }, ancestors(id), h("div.heading.subject", {}, title, controls)),
      whenLoaded(own, "the workflow", (it) =>
        it ? details(it) : empty("No such workflow", advice),
      ),
    ];
  }

  return {
    title: id.workflow,
    get feeds() {
      return own.data === null ? [own] : [own, open, tree.feed, timeline.feed];
    },
    render,
  };
}

/** @param {unknown} error */
function unlessNotFound(error) {
  return error instanceof Failure && error.status === 404 ? null : Promise.reject(error);
}

/** @param {Id} id */
function ancestors({ tenant, workflow }) {
  const names = workflow.split("~").slice(0, -1);
  const links = names.map((name, at) => {
    const href = linkTo({ tenant, workflow: names.slice(0, at + 1).join("~") });
    return h("a", { href }, name);
  });
  const all = h("a", { href: "#/workflows" }, "Workflows");
  return h("nav.crumbs", { "aria-label": "Ancestors" }, all, h("span", {}, tenant), links);
}

/** @param {Status} status */
function stop(status) {
  if (!status.stopped_by) {
    return null;
  }
  const { reason, limit, workflow } = status.stopped_by;
  const owner =
    workflow && workflow !== status.workflow
      ? h("a.id", { href: linkTo({ tenant: status.tenant, workflow }) }, workflow)
      : null;
  const whose = owner ?? (workflow ? "this workflow" : "its tenant");
  const isKilled = status.state === "killed";
  const cause = isKilled
    ? ["An operator ended ", whose, "."]
    : [
        "Calls are stopped by ",
        h("code", {}, limit),
        owner || !workflow ? [" of ", whose, "."] : ".",
      ];
  const isWaiting = status.state === "waiting";
  return h(
    "p.banner",
    { class: isKilled || hasExpired(status) ? "idle" : isWaiting ? "warn" : "bad" },
    h("strong", {}, `${words(reason)}. `),
    cause,
    isWaiting && " One is waiting for a decision.",
  );
}

/** @param {Status} status */
function meters(status) {
  // Dollars, calls and tokens are worth seeing even with no ceiling.
  const shown = MEASURES.filter(({ claim }, at) => at < 3 || status.limits[claim] !== undefined);
  return shown.map((measure) => {
    const { claim, label, read, show } = measure;
    const [ceiling, held] = [status.limits[claim], read(status.held)];
    const room = ceiling === undefined ? "no ceiling" : `of ${show(ceiling)}`;
    return h(
      "div.card.meter",
      {},
      h("span.label", {}, label),
      h("p", {}, h("b", {}, show(read(status.used))), " ", h("span.muted", {}, room)),
      ceiling !== undefined && bar(status, measure),
      h("small.muted", {}, held > 0 && `+${show(held)} in flight`),
    );
  });
}

/** @param {Status} status */
function terms({ limits, granted, failures }) {
  const left = 1000 * limits.exp - now();
  const facts = [
    [
      "Deadline",
      `${time(1000 * limits.exp)} (${left > 0 ? `in ${span(left)}` : `${span(left)} ago`})`,
    ],
    ["Read-only from", limits.read_only_from ? `call ${count(limits.read_only_from)}` : "never"],
    [
      "Failures in a row",
      [failures, limits.max_failures].filter((it) => it !== undefined).join(" of "),
    ],
    ["Granted", amounts(granted) || "nothing"],
  ];
  const pairs = facts.map(([name, value]) => [h("dt.muted", {}, name), h("dd", {}, value)]);
  return h("dl.card", {}, pairs);
}

/** @param {Status} status */
function models({ by_model }) {
  const rows = by_model
    .toSorted((a, b) => b.usd - a.usd)
    .map(({ model, calls, input_tokens, output_tokens, usd }) => {
      const name = model === "*" ? "other models" : h("code", {}, model);
      const cells = [name, count(calls), count(input_tokens + output_tokens), dollars(usd)];
      return h(
        "tr",
        { key: model },
        cells.map((cell) => h("td", {}, cell)),
      );
    });
  const columns = ["Model", "Calls", "Tokens", "Spend"];
  return rows.length > 0 && [heading("h2", "Spend by model"), table("models", columns, rows)];
}
