// What the reader has picked: a selection of rows, and one pinned row. Panels of the same rows share one.

class Focus {
  selection = null; // { rows, mask, label, source, column, isSearch }
  pinned = null;
  panels = [];

  constructor(onChange) {
    this.onChange = onChange;
  }

  // `source` is whatever made the selection, so that it can tell later whether this is still its own.
  // `column` names the column that the rows were chosen by.
  select(rows, { pinned = null, ...about } = {}) {
    const mask = new Uint8Array(this.panels[0].rows.count);
    for (const row of rows ?? []) mask[row] = 1;
    this.selection = rows && { rows: rowsWhere(mask.length, (row) => mask[row]), mask, ...about };
    this.pin(pinned);
  }

  pin(row) {
    this.pinned = row;
    // Many maps take a moment, so the one in use goes first.
    const isActive = ({ figure }) => figure.classList.contains("active");
    for (const panel of this.panels.toSorted((a, b) => isActive(b) - isActive(a))) panel.refocus();
    this.onChange();
  }

  clear() {
    if (this.selection || this.pinned !== null) this.select(null);
  }
}
