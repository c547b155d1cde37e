// The legend under a map: a menu of columns to colour by, and entries that select their rows.

const NOVEL_CODE = -1;

class Legend {
  box = element("div", { className: "legend" });
  keys = element("div", { className: "keys" });
  buttons = new Map();
  chosen = new Set();

  constructor(panel) {
    this.panel = panel;
    this.menu = element("select", { ariaLabel: "Colour by", title: "Colour by" });
    this.menu.onchange = () => {
      const column = this.choices[this.menu.selectedIndex];
      for (const linked of panel.focus.panels) {
        const own = linked === panel ? column : linked.rows.named(column.name);
        if (own) linked.colorBy(own);
      }
    };
    this.label = element("label", {}, "Colour ", this.menu);
    this.box.append(this.label, this.keys);
  }

  // What the legend says, also for the downloaded picture.
  get content() {
    const { coloring, data, grey } = this.panel;
    const { colors, codes, limits, ends } = coloring;
    const entries = Object.entries(coloring.legend ?? {}).map(([code, text]) => ({
      code: Number(code),
      text,
      color: colors[code],
    }));
    if (coloring.unlisted)
      entries.push({ text: `and ${formatCount(coloring.unlisted)} rarer`, color: "transparent" });
    if (limits && codes.includes(colors.length - 1))
      entries.push({ code: colors.length - 1, text: "(missing)", color: colors.at(-1) });
    if (data.reference) entries.push({ text: "reference", color: grey });
    if (data.novel)
      entries.push({
        code: NOVEL_CODE,
        text: `novel (${formatCount(data.novel.reduce((a, b) => a + b, 0))})`,
      });
    return {
      title: coloring.name ?? "",
      entries,
      scale: limits && { colors: colors.slice(0, -1), limits, ends },
    };
  }

  fill() {
    const { rows, colorColumn, plain } = this.panel;
    this.choices = [...new Set([...rows.columns.filter((column) => column.coloring), colorColumn, plain])];
    this.menu.replaceChildren(
      ...this.choices.map((column) =>
        element("option", { selected: column === colorColumn }, column.name || "(unnamed)"),
      ),
    );
    const { entries, scale } = this.content;
    this.buttons.clear();
    this.chosen.clear();
    const items = entries.map(({ code, text, color }) => {
      if (code === undefined) return element("span", {}, swatch(color), text);
      const title = "Click to select these rows, and again for all; Shift-click to add or remove";
      this.buttons.set(
        code,
        element(
          "button",
          { title, onclick: (event) => this.choose(code, event.shiftKey) },
          swatch(color),
          text,
        ),
      );
      return this.buttons.get(code);
    });
    this.label.hidden = this.choices.length === 1;
    this.keys.replaceChildren(...(scale ? [rampOf(scale)] : []), ...items);
  }

  choose(code, toggle) {
    const { coloring, data, focus, rows } = this.panel;
    const wasOnly = this.chosen.size === 1 && this.chosen.has(code);
    if (!toggle) this.chosen = new Set(wasOnly ? [] : [code]);
    else if (!this.chosen.delete(code)) this.chosen.add(code);
    if (!this.chosen.size) return focus.clear();
    const isChosen = (row) =>
      this.chosen.has(entry(coloring.codes, row)) || (this.chosen.has(NOVEL_CODE) && data.novel[row]);
    const column = this.chosen.has(NOVEL_CODE) ? "novelty" : this.panel.colorColumn.name;
    const label = [...this.chosen].map((own) =>
      own === NOVEL_CODE ? "novel" : `${coloring.name ?? ""} ${this.buttons.get(own).textContent}`,
    );
    focus.select(rowsWhere(rows.count, isChosen), { label: label.join(", ").trim(), source: this, column });
  }

  refocus() {
    if (this.panel.focus.selection?.source !== this) this.chosen.clear();
    for (const [code, button] of this.buttons)
      button.ariaPressed = !this.chosen.size || this.chosen.has(code);
  }
}

function rampOf({ colors, limits: [first, last], ends }) {
  const digits = 3 + Math.max(0, Math.ceil(Math.log10(Math.max(-first, last) / (last - first))));
  const [low, high] =
    ends ?? [first, last].map((limit) => String(Number(limit.toPrecision(Math.min(digits, 17)))));
  const style = `background: linear-gradient(to right, ${colors})`;
  return element("span", {}, `${low} `, element("span", { className: "ramp", style }), ` ${high}`);
}
