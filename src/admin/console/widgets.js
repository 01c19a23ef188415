// The pieces that several views are made of.

import { h } from "./dom.js";
import { refresh } from "./feed.js";
import { linkWith, route } from "./route.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "idle"} Tone */

/**
 * @param {Tone} tone
 * @param {string} label
 */
export function badge(tone, label) {
  return h("span.badge", { class: tone }, label);
}

/**
 * What a feed has, or else why it has nothing.
 * @template T
 * @param {import("./feed.js").Feed<T>} feed
 * @param {string} what
 * @param {(data: T) => Child} render
 */
export function whenLoaded(feed, what, render) {
  if (feed.data !== undefined) {
    return h("div.stack", { key: what, class: feed.error && "stale" }, render(feed.data));
  }
  if (feed.error) {
    const retry = h("button", { onclick: refresh }, "Try again");
    const heading = h("strong", {}, `Could not load ${what}`);
    return h(
      "div.card.blank.bad",
      { role: "alert" },
      heading,
      h("p", {}, feed.error.message),
      retry,
    );
  }
  const props = { role: "status", "aria-label": `Loading ${what}` };
  return h("div.card.skeleton", props, h("span"), h("span"), h("span"));
}

/**
 * @param {string} heading
 * @param {Child} advice
 */
export function empty(heading, advice) {
  return h("div.card.blank", {}, h("strong", {}, heading), h("p", {}, advice));
}

/**
 * @param {"h1" | "h2"} level
 * @param {string} title
 * @param {Child[]} controls
 */
export function heading(level, title, ...controls) {
  return h("div.heading", {}, h(level, {}, title), controls);
}

/**
 * Links that set one parameter of the address. The first choice, with no value, is the default.
 * @param {string} label
 * @param {string} parameter
 * @param {[value: string, text: string][]} options
 */
export function choice(label, parameter, options) {
  const chosen = route().query[parameter] ?? "";
  const links = options.map(([value, text]) => {
    const href = linkWith({ [parameter]: value, cursor: null });
    return h("a", { href, "aria-current": value === chosen && "true" }, text);
  });
  return h("div.choice", { role: "group", "aria-label": label }, links);
}

/** @param {string | null} next The cursor of the next page. */
export function pager(next) {
  const links = [
    route().query.cursor && h("a.button", { href: linkWith({ cursor: null }) }, "First page"),
    next && h("a.button", { key: "next", href: linkWith({ cursor: next }) }, "Next page"),
  ];
  return links.some(Boolean) && h("nav.pager", { "aria-label": "Pages" }, links);
}

/**
 * @param {string} name
 * @param {string[]} columns
 * @param {Child} rows
 */
export function table(name, columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col" }, h("span", {}, column)));
  const parts = [h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)];
  return h("div.card", {}, h("table", { class: name, "aria-label": name }, parts));
}
