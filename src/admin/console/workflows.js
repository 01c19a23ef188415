// Every workflow, a page at a time, with search.

import { h } from "./dom.js";
import { linkWith, route } from "./route.js";
import { Tree } from "./tree.js";
import { choice, empty, heading, pager, whenLoaded } from "./widgets.js";

const PAGE = 50;
const TYPING_PAUSE_MS = 200;

/** @returns {import("./route.js").View} */
export function workflowsView() {
  const tree = new Tree(() => {
    const { search = "", sort = "spend", live, cursor } = route().query;
    // A search looks among sub-agents too.
    return {
      search: search.trim(),
      roots: search.trim() ? null : "true",
      live: live === "true" ? live : null,
      sort,
      cursor,
      limit: PAGE,
    };
  });
  let timer = 0;

  /** @param {{ target: HTMLInputElement }} event */
  function oninput({ target }) {
    history.replaceState(null, "", linkWith({ search: target.value, cursor: null }));
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && tree.feed.refresh(), TYPING_PAUSE_MS);
  }

  function render() {
    const search = route().query.search ?? "";
    const box = h("input.search", {
      id: "search",
      type: "search",
      value: search,
      placeholder: "Search by id or tenant",
      "aria-label": "Search workflows",
      "aria-keyshortcuts": "/",
      autocomplete: "off",
      spellcheck: "false",
      oninput,
    });
    const order = choice("Order", "sort", [
      ["", "By spend"],
      ["id", "By id"],
    ]);
    const scope = choice("Show", "live", [
      ["", "All"],
      ["true", "Live"],
    ]);
    const none = search
      ? empty("No workflow matches", ["No id or tenant holds ", h("code", {}, search), "."])
      : noWorkflows(route().query.live ? "No live workflows" : "No workflows yet");
    return [
      heading("h1", "Workflows", box, scope, order),
      whenLoaded(tree.feed, "workflows", (page) => [
        page.workflows.length > 0 ? tree.render(page) : none,
        pager(page.next_cursor),
      ]),
    ];
  }

  return { title: "Workflows", feeds: [tree.feed], render };
}

/** @param {string} title */
export function noWorkflows(title) {
  const command = h("code", {}, "fuseline mint");
  return empty(title, [
    "One appears at its first call. ",
    command,
    " makes its envelope.",
  ]);
}
