// The side bar: the search, the lasso, and the table of the panel that was used last.

const SEARCH_DELAY_MILLISECONDS = 200;
const NOVELTY_COLUMNS = /^(score|novelty|cause.*|group)$/;

class Sidebar {
  panels = [];
  panel = null;
  selection = null;

  constructor(box) {
    this.search = element("input", { type: "search", placeholder: "Search ids and text", ariaLabel: "Search" });
    this.search.oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.find(this.search.value.trim()), SEARCH_DELAY_MILLISECONDS);
    };
    this.lasso = element("button", { title: "Drag around points to select them", onclick: () => this.setLasso(this.lasso.ariaPressed !== "true") }, "Lasso");
    this.heading = element("h2");
    this.tabs = element("div", { className: "tabs", role: "tablist" });
    this.summary = element("span", { className: "summary" });
    this.download = element("button", { title: "These rows as a CSV file", onclick: () => downloadRows(this.panel, this.listedRows()) }, "Download");
    this.card = element("div", { className: "card", hidden: true });
    const rows = element("div");
    this.table = new Table(rows, { onPick: (i) => this.pick(i) });
    const bar = (...children) => element("div", { className: "bar" }, ...children);
    box.append(this.heading, bar(this.search, this.lasso), this.tabs, bar(this.summary, this.download), rows, this.card);
    addEventListener("keydown", (event) => event.key === "Escape" && (this.setLasso(false), this.panel.focus.clear()));
  }

  follow(panel) {
    if (panel === this.panel) return;
    const isLinked = panel.focus === this.panel?.focus;
    for (const other of this.panels) other.figure.classList.toggle("active", other === panel);
    this.panel = panel;
    this.heading.textContent = panel.figure.querySelector("h2")?.textContent ?? "";
    this.heading.hidden = this.panels.length === 1 || !this.heading.textContent;
    this.lasso.hidden = this.panels.every(({ data }) => data.points.length === 3);
    const all = { name: "All rows", summary: `${formatCount(panel.rows.count, "row")}.`, rows: new Uint32Array(panel.rows.count).map((_, i) => i) };
    // That nothing was found is worth saying too.
    if (panel.data.findings.every(({ rows }) => !rows.length)) all.summary = panel.data.findings[0]?.summary ?? all.summary;
    this.lists = [...panel.data.findings, all];
    if (!isLinked) this.search.value = "";
    this.open(this.lists.find(({ rows }) => rows.length) ?? all);
    this.selection = null;
    this.refocus();
  }

  setLasso(isOn) {
    this.lasso.ariaPressed = isOn;
    for (const { map } of this.panels) {
      if (map.isLassoing !== isOn) Object.assign(map, { isLassoing: isOn }).plot && map.draw();
    }
  }

  find(query) {
    const { focus, rows, paths } = this.panel;
    if (!query) return focus.clear();
    const found = rows.search(query);
    const isOneUnit = paths && found.length && found.every((row) => paths.unitOf(row) === paths.unitOf(found[0]));
    focus.select(found, `“${query}”`, "search", found.length === 1 || isOneUnit ? found.at(-1) : null);
  }

  // After the selection or the pin has changed.
  refocus() {
    const { selection, pinned } = this.panel.focus;
    if (selection !== this.selection) {
      this.selection = selection;
      if (selection?.source !== "search") this.search.value = "";
      const summary = selection && `${selection.label}: ${formatCount(selection.rows.length, "row")}.`;
      this.selected = selection && { name: "Selection", summary, rows: selection.rows };
      if (selection && selection.source !== this.list) this.open(this.selected);
      else this.open(this.lists.includes(this.list) ? this.list : this.home, { keep: true });
    }
    const parts = cardOf(this.panel);
    this.card.replaceChildren(...parts);
    this.card.hidden = !parts.length;
    this.reveal(pinned);
  }

  // Marks a row's entry; or its unit's, in a list of changes; or else turns to the list of all rows.
  reveal(row) {
    if (row === null) return this.list.selects && this.selection?.source === this.list ? null : this.table.mark(null);
    const { paths } = this.panel;
    if (this.list.rows[this.table.marked] === row && !this.list.selects) return;
    let at = this.list.selects ? -1 : this.list.rows.indexOf(row);
    if (at < 0 && this.list.name === "Changes") {
      at = this.list.rows.findIndex((other) => paths.unitOf(other) === paths.unitOf(row));
      return this.table.mark(at < 0 ? null : at);
    }
    if (at < 0) {
      const list = [this.selected, ...this.lists].find((other) => other && !other.selects && other.rows.includes(row));
      this.open(list);
      at = list.rows.indexOf(row);
    }
    this.table.mark(at);
  }

  open(list, { keep = false } = {}) {
    keep &&= list === this.list;
    this.list = list;
    if (list !== this.selected) this.home = list;
    const tab = (own) => element("button", { role: "tab", ariaSelected: String(own === list), onclick: () => this.open(own) }, `${own.name} (${formatCount(own.rows.length)})`);
    this.tabs.replaceChildren(...[...this.lists, this.selected].filter(Boolean).map(tab));
    this.summary.textContent = list.summary;
    this.download.disabled = !list.rows.length;
    this.table.show({ count: list.rows.length, columns: this.columnsOf(list) }, { keep });
  }

  columnsOf(list) {
    const { leading, columns } = this.panel.rows;
    const own = (list.columns ?? []).map((column) => columnOf(column.name, column));
    if (list.selects) return own;
    const first = list.name === "Novel" ? columns.filter(({ name }) => NOVELTY_COLUMNS.test(name)) : [];
    const rest = [...new Set([...first, ...columns])].filter((column) => !leading.includes(column) && !own.some(({ name }) => name === column.name));
    const listed = ({ name, value, rank }) => ({ name, value: (i) => value(list.rows[i]), rank: rank && ((i) => rank(list.rows[i])) });
    return [...leading.map(listed), ...own, ...rest.map(listed)];
  }

  // The rows that some entries of the open list stand for.
  rowsOf(entries) {
    const { rows, selects } = this.list;
    if (!selects) return Array.from(entries, (i) => rows[i]);
    const { value } = this.panel.rows.named(selects);
    const values = new Set(Array.from(entries, (i) => value(rows[i])));
    return rowsWhere(this.panel.rows.count, (row) => values.has(value(row)));
  }

  listedRows() {
    return this.rowsOf(this.table.order);
  }

  pick(i) {
    const { list, panel } = this;
    this.table.mark(i);
    if (list.selects) panel.focus.select(this.rowsOf([i]), `${list.selects} ${panel.rows.named(list.selects).value(list.rows[i])}`, list);
    else panel.focus.pin(list.rows[i]);
  }
}
