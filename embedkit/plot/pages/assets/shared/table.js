// A table that sorts by a click on a heading, and shows one page of its entries at a time.

const PAGE_ENTRIES = 50;

class Table {
  marked = null;

  constructor(box, { onPick = () => {} } = {}) {
    this.onPick = onPick;
    this.rows = element("div", { className: "rows" });
    this.pager = element("div", { className: "bar" });
    box.classList.add("table");
    box.append(this.rows, this.pager);
  }

  // A column is { name, value(i) }, and may have `rank(i)`, a number to sort by. The entries count from 0.
  // `keep` holds the order and the page, for content that has only been brought up to date.
  show({ count, columns }, { keep = false } = {}) {
    Object.assign(this, { count, columns });
    if (!keep) [this.sorting, this.page, this.marked, this.rows.scrollTop] = [null, 0, null, 0];
    this.sort();
    this.turnTo(Math.min(this.page ?? 0, Math.max(0, Math.ceil(count / PAGE_ENTRIES) - 1)));
  }

  // Highlights an entry, or none, and brings it into sight.
  mark(entry) {
    if (entry === this.marked) return;
    this.marked = entry;
    this.turnTo(entry === null ? this.page : Math.floor(this.order.indexOf(entry) / PAGE_ENTRIES));
    const line = this.rows.querySelector('[aria-selected="true"]');
    if (!line) return;
    const top = line.offsetTop - this.rows.scrollTop;
    const isHidden = top < line.offsetHeight || top + line.offsetHeight > this.rows.clientHeight;
    if (isHidden) this.rows.scrollTop = line.offsetTop - this.rows.clientHeight / 2;
  }

  sort() {
    this.order = countTo(this.count);
    const column = this.columns.find(({ name }) => name === this.sorting?.name);
    if (!column) return;
    const keys = Array.from(this.order, (i) => (column.rank ?? column.value)(i));
    const isBlank = (key) => key === "" || key === null || Number.isNaN(key);
    const compare = (a, b) => (typeof a === "number" ? a - b : naturalOrder(a, b));
    this.order.sort(
      (i, j) => isBlank(keys[i]) - isBlank(keys[j]) || this.sorting.sign * compare(keys[i], keys[j]) || i - j,
    );
  }

  heading({ name }, isNumber) {
    const cell = element("th", { className: isNumber ? "number" : "", title: `Sort by ${name}` }, name);
    const sign = this.sorting?.name === name ? this.sorting.sign : 0;
    if (sign) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.onclick = () => {
      this.sorting = { name, sign: -sign || (isNumber ? -1 : 1) };
      this.sort();
      this.turnTo(0);
    };
    return cell;
  }

  line(entry) {
    const cells = this.columns.map(({ value }) => {
      const cell = value(entry);
      return element(
        "td",
        { className: typeof cell === "number" ? "number" : "", title: formatCell(cell) },
        formatCell(cell),
      );
    });
    const pick = () => this.onPick(entry);
    const onkeydown = (event) => event.key === "Enter" && pick();
    return element(
      "tr",
      { ariaSelected: String(entry === this.marked), tabIndex: 0, onclick: pick, onkeydown },
      ...cells,
    );
  }

  turnTo(page) {
    if (page !== this.page) this.rows.scrollTop = 0;
    this.page = page;
    const [first, last] = [page * PAGE_ENTRIES, Math.min(this.count, (page + 1) * PAGE_ENTRIES)];
    const headings = this.columns.map((column) =>
      this.heading(column, this.count > 0 && typeof column.value(0) === "number"),
    );
    const lines = Array.from(this.order.subarray(first, last), (entry) => this.line(entry));
    this.rows.replaceChildren(
      element(
        "table",
        {},
        element("thead", {}, element("tr", {}, ...headings)),
        element("tbody", {}, ...lines),
      ),
    );
    this.rows.hidden = !this.count;
    this.pager.hidden = this.count <= PAGE_ENTRIES;
    this.pager.replaceChildren(
      element("span", {}, `${formatCount(first + 1)} to ${formatCount(last)} of ${formatCount(this.count)}`),
      element(
        "button",
        { ariaLabel: "Previous page", disabled: !page, onclick: () => this.turnTo(page - 1) },
        "‹",
      ),
      element(
        "button",
        { ariaLabel: "Next page", disabled: last === this.count, onclick: () => this.turnTo(page + 1) },
        "›",
      ),
    );
  }
}
