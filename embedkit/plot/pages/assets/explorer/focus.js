// What the reader has picked: a selection of rows, and one pinned row. Panels of the same rows share one.

class Focus {
  selection = null; // { rows, mask, label, source }
  pinned = null;
  panels = [];

  constructor(onChange) {
    this.onChange = onChange;
  }

  // `source` is whatever made the selection, so that it can tell later whether this is still its own.
  select(rows, label, source = null, pinned = null) {
    const mask = new Uint8Array(this.panels[0].rows.count);
    for (const row of rows ?? []) mask[row] = 1;
    this.selection = rows && { rows: rowsWhere(mask.length, (row) => mask[row]), mask, label, source };
    this.pin(pinned);
  }

  pin(row) {
    this.pinned = row;
    for (const panel of this.panels) panel.refocus();
    this.onChange();
  }

  clear() {
    if (this.selection || this.pinned !== null) this.select(null);
  }
}
