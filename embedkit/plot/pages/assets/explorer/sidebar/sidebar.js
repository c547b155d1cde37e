// The side bar: the search, the lasso, and the table of the panel that was used last.

const SEARCH_DELAY_MILLISECONDS = 200;

class Sidebar {
  panels = [];
  panel = null;
  selection = null;

  constructor(box) {
    this.search = element("input", {
      type: "search",
      placeholder: "Search ids and text",
      ariaLabel: "Search",
    });
    this.search.oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.find(this.search.value.trim()), SEARCH_DELAY_MILLISECONDS);
    };
    this.lasso = element(
      "button",
      {
        title: "Drag around points to select them",
        onclick: () => this.setLasso(this.lasso.ariaPressed !== "true"),
      },
      "Lasso",
    );
    this.heading = element("h2");
    this.tabs = element("div", { className: "tabs", role: "tablist" });
    this.summary = element("span", { className: "summary" });
    this.download = element(
      "button",
      {
        title: "These rows as a CSV file",
        onclick: () => downloadRows(this.panel, rowsOfEntries(this.panel, this.list, this.table.order)),
      },
      "Download",
    );
    this.card = element("div", { className: "card", hidden: true });
    const rows = element("div");
    this.table = new Table(rows, { onPick: (i) => this.pick(i) });
    const bar = (...children) => element("div", { className: "bar" }, ...children);
    box.append(
      this.heading,
      bar(this.search, this.lasso),
      this.tabs,
      bar(this.summary, this.download),
      rows,
      this.card,
    );
    addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      this.setLasso(false);
      this.panel.focus.clear();
    });
  }

  follow(panel) {
    if (panel === this.panel) return;
    const isLinked = panel.focus === this.panel?.focus;
    for (const other of this.panels) other.figure.classList.toggle("active", other === panel);
    this.panel = panel;
    this.heading.textContent = panel.figure.querySelector("h2")?.textContent ?? "";
    this.heading.hidden = this.panels.length === 1 || !this.heading.textContent;
    this.lasso.hidden = this.panels.every(({ data }) => data.points.length === 3);
    this.lists = listsOf(panel);
    if (!isLinked) this.search.value = "";
    this.open(this.lists.find(({ rows }) => rows.length) ?? this.lists.at(-1));
    this.selection = null;
    this.refocus();
  }

  setLasso(isOn) {
    this.lasso.ariaPressed = isOn;
    for (const { map } of this.panels) map.setLasso(isOn);
  }

  find(query) {
    const { focus, rows, paths } = this.panel;
    if (!query) return focus.clear();
    const found = rows.search(query);
    const isOneUnit =
      paths && found.length && found.every((row) => paths.unitOf(row) === paths.unitOf(found[0]));
    const pinned = found.length === 1 || isOneUnit ? found.at(-1) : null;
    focus.select(found, { label: `“${query}”`, isSearch: true, pinned });
  }

  // After the selection or the pin has changed.
  refocus() {
    const { selection, pinned } = this.panel.focus;
    if (selection !== this.selection) {
      this.selection = selection;
      if (!selection?.isSearch) this.search.value = "";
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

  // Marks the pinned row's entry; or its unit's, in a list of changes; or else turns to a list that has it.
  reveal(row) {
    const { list, table } = this;
    if (row === null) {
      if (this.selection?.source !== list) table.mark(null);
    } else if (list.selects || list.rows[table.marked] !== row) {
      const entry = entryOfRow(this.panel, list, row);
      if (entry !== undefined) return table.mark(entry);
      this.open(
        [this.selected, ...this.lists].find((other) => other && !other.selects && other.rows.includes(row)),
      );
      table.mark(this.list.rows.indexOf(row));
    }
  }

  open(list, { keep = false } = {}) {
    keep &&= list === this.list;
    this.list = list;
    if (list !== this.selected) this.home = list;
    const tab = (own) =>
      element(
        "button",
        { role: "tab", ariaSelected: String(own === list), onclick: () => this.open(own) },
        `${own.name} (${formatCount(own.rows.length)})`,
      );
    this.tabs.replaceChildren(...[...this.lists, this.selected].filter(Boolean).map(tab));
    this.summary.textContent = list.summary;
    this.download.disabled = !list.rows.length;
    this.table.show({ count: list.rows.length, columns: columnsOfList(this.panel, list) }, { keep });
  }

  pick(i) {
    const { list, panel } = this;
    this.table.mark(i);
    if (!list.selects) return panel.focus.pin(list.rows[i]);
    const label = `${list.selects} ${panel.rows.named(list.selects).value(list.rows[i])}`;
    panel.focus.select(rowsOfEntries(panel, list, [i]), { label, source: list, column: list.selects });
  }
}
