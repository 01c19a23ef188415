// Which run is burning money: a table of workflows, whose sub-agents unfold beneath them.

import { grant, kill } from "./actions.js";
import { get } from "./api.js";
import { bar, hasExpired, stateBadge, tightest } from "./budget.js";
import { h } from "./dom.js";
import { Feed, redraw } from "./feed.js";
import { count, dollars, facts, plural, words } from "./format.js";
import { linkTo } from "./route.js";
import { table } from "./widgets.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").Workflows} Workflows */
/** @typedef {import("./dom.js").Child} Child */

const COLUMNS = ["Workflow", "State", "Spend", "Nearest ceiling", "Actions"];
const MOST_DESCENDANTS = 100;
/** The rate of spending is taken over this long, and not shown until it rests on the shorter span. */
const RATE_MS = { most: 30_000, least: 3000 };

export class Tree {
  /** @type {Set<string>} */
  #unfolded = new Set();
  /** @type {{ at: number, spends: Map<string, number> }[]} */
  #readings = [];

  /** @param {() => import("./api.js").Query} query */
  constructor(query) {
    this.query = query;
    this.feed = new Feed(() => this.#load());
  }

  /**
   * @param {Workflows & { branches: Map<string, Workflows> }} page
   * @param {string} [under] The workflow that these descend from, if they are a tree themselves.
   */
  render({ workflows, branches }, under) {
    const rows = under
      ? this.#descend(workflows, under, 0)
      : workflows.map((status) => this.#unfold(status, branches.get(keyOf(status))));
    return table("workflows", COLUMNS, rows);
  }

  async #load() {
    /** @type {Workflows} */
    const page = await get("workflows", this.query());
    /** @type {Map<string, Workflows>} */
    const branches = new Map();
    for (const under of page.workflows.map(keyOf).filter((key) => this.#unfolded.has(key))) {
      branches.set(under, await get("workflows", descendantsOf(under)));
    }
    const all = [page, ...branches.values()].flatMap((it) => it.workflows);
    const at = performance.now();
    this.#readings = this.#readings.filter((it) => at - it.at < RATE_MS.most);
    this.#readings.push({ at, spends: new Map(all.map((it) => [keyOf(it), it.used.usd])) });
    return { ...page, branches };
  }

  /**
   * @param {Status} status
   * @param {Workflows | undefined} branch
   */
  #unfold(status, branch) {
    const shown = this.#unfolded.has(keyOf(status)) ? branch : undefined;
    const rest = `These are the ${MOST_DESCENDANTS} that have spent most. Search finds the others.`;
    return [
      this.#row(status, status.workflow, 0),
      shown && this.#descend(shown.workflows, status.workflow, 1),
      shown?.next_cursor && h("tr", {}, h("td.muted", { colspan: COLUMNS.length }, rest)),
    ];
  }

  /**
   * @param {Status[]} all
   * @param {string} parent
   * @param {number} depth
   * @returns {Child}
   */
  #descend(all, parent, depth) {
    const children = all.filter((status) => status.parent === parent);
    return children.map((status) => [
      this.#row(status, status.workflow.slice(parent.length + 1), depth),
      this.#descend(all, status.workflow, depth + 1),
    ]);
  }

  /**
   * @param {Status} status
   * @param {string} name
   * @param {number} depth
   */
  #row(status, name, depth) {
    const { tenant, descendants, stopped_by: stop, used } = status;
    const isTop = name === status.workflow;
    const about = facts(
      isTop && tenant !== "default" && tenant,
      plural(used.iterations, "call"),
      `${count(used.input_tokens + used.output_tokens)} tokens`,
      descendants && plural(descendants, "sub-agent"),
    );
    const label = h(
      "div",
      {},
      h("a.id", { href: linkTo(status) }, name),
      h("small.muted", {}, about),
    );
    const guides = Array.from({ length: depth }, () => h("span.guide"));
    const rate = this.#dollarsPerMinute(status);
    const isHalted = stop && status.state !== "killed" && !hasExpired(status);
    return h(
      "tr",
      { key: keyOf(status), class: depth > 0 && "child" },
      h("td.name", {}, h("div", {}, guides, depth === 0 && this.#toggle(status), label)),
      h("td.state", {}, stateBadge(status), isHalted && h("small.muted", {}, words(stop.reason))),
      h(
        "td.spend",
        {},
        h("b", {}, dollars(used.usd)),
        rate >= 0.005 && h("small.rate", {}, `+${dollars(rate)}/min`),
      ),
      h("td.ceiling", {}, ceiling(status)),
      h("td.actions", {}, actions(status)),
    );
  }

  /** @param {Status} status */
  #toggle(status) {
    const key = keyOf(status);
    const onclick = () => {
      if (!this.#unfolded.delete(key)) {
        this.#unfolded.add(key);
        this.feed.refresh();
      }
      redraw();
    };
    const state = `${this.#unfolded.has(key)}`;
    const props = { "aria-label": `Sub-agents of ${status.workflow}`, "aria-expanded": state };
    return status.descendants ? h("button.toggle", { ...props, onclick }) : h("span.toggle");
  }

  /** @param {Status} status */
  #dollarsPerMinute(status) {
    const known = this.#readings.filter(({ spends }) => spends.has(keyOf(status)));
    const millis = (known.at(-1)?.at ?? 0) - (known.at(0)?.at ?? 0);
    const spent = status.used.usd - (known.at(0)?.spends.get(keyOf(status)) ?? 0);
    return millis < RATE_MS.least || status.stopped_by ? 0 : (60_000 * spent) / millis;
  }
}

/**
 * A parent has spent at least what any child has, so each of these comes with its ancestors.
 * @param {string} under
 */
export function descendantsOf(under) {
  return { under, sort: "spend", limit: MOST_DESCENDANTS };
}

/** @param {Status} status */
export function actions(status) {
  const button = (/** @type {string} */ verb, /** @type {typeof kill} */ act) => {
    const props = { key: verb, class: verb === "Kill" && "risky", onclick: () => act(status) };
    return h("button", { ...props, "aria-label": `${verb} ${status.workflow}` }, verb);
  };
  const buttons = [!hasExpired(status) && button("Grant", grant), button("Kill", kill)];
  return status.state !== "killed" && h("div.buttons", {}, buttons);
}

/** @param {Status} status */
function ceiling(status) {
  const measure = tightest(status);
  if (!measure) {
    return h("small.muted", {}, "None of its own");
  }
  const { claim, label, read, show } = measure;
  const unit = claim === "max_usd" ? "" : ` ${label.toLowerCase()}`;
  const text = `${show(read(status.used))} of ${show(status.limits[claim] ?? 0)}${unit}`;
  return [bar(status, measure), h("small.muted", {}, text)];
}

/** @param {import("./api.js").Id} id */
function keyOf({ tenant, workflow }) {
  return `${tenant}/${workflow}`;
}
