// A table of names whose rows can be sorted, filtered and opened.
import {recall, remember} from './address.js';
import {button, counted, element, formatCount, plainTitleOf, titleOf} from './common.js';

const FIRST_ROWS = 50;
const PRINTED_WIDTH = 1100; // of paper that lies on its side, in pixels before the font shrinks for print

export class Table {
  // A column has a `key`, a `help` text, a `cell` for a row, and a `figure` if it sorts.
  // `flagsOf` and `detailOf` give what follows a row's name, and what an open row shows.
  constructor({rows, columns, firstKey, flagsOf, detailOf}) {
    const collator = new Intl.Collator('en', {numeric: true});
    const name = {key: 'name', help: 'The name, and the group unless it is Default',
                  order: (a, b) => collator.compare(a.name, b.name),
                  cell: row => element('button', '', element('span', 'clamped', titleOf(row), ...flagsOf(row)))};

    Object.assign(this, {rows, firstKey, detailOf, columns: [name, ...columns], isMatch: null, lines: new Map()});
    this.headings = this.columns.map(column => this.heading(column));
    this.body = element('tbody');
    this.table = element('table', '', element('thead', '', element('tr', '', ...this.headings)), this.body);
    this.end = element('p', 'aside table-end');
    this.element = element('div', 'card', this.table, this.end);
    this.body.addEventListener('keydown', event => this.onKey(event));
    addEventListener('resize', () => this.fit());
    addEventListener('beforeprint', () => {
      this.draw(Infinity);
      this.fit(PRINTED_WIDTH);
    });
    addEventListener('afterprint', () => this.draw());
  }

  heading(column) {
    const sorts = column.figure || column.order;
    const heading = element('th', '', sorts ? button('', () => this.sortBy(column), column.key)
                                            : element('span', '', column.key));
    heading.title = column.help;
    return heading;
  }

  restore() {
    const [key = this.firstKey, direction] = recall('sort');
    const sortable = this.columns.filter(column => column.figure || column.order);
    this.column = sortable.find(column => column.key === key) ?? sortable.find(column => column.key === this.firstKey);
    this.rising = direction === 'rising';
    this.open = new Set(recall('open'));
    this.sort();
  }

  // To the row that was opened last, for someone who follows a link.
  scrollToOpen() {
    const title = [...this.open].at(-1);
    this.lines.get(this.found.find(row => plainTitleOf(row) === title))?.scrollIntoView();
  }

  sortBy(column) {
    this.rising = column === this.column ? !this.rising : Boolean(column.order);
    this.column = column;
    remember('sort', this.rising ? [column.key, 'rising'] : [column.key]);
    this.sort();
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  sort() {
    const {figure, order = (a, b) => figure(a) - figure(b)} = this.column;
    this.sorted = [...this.rows].sort(this.rising ? order : (a, b) => order(b, a));
    this.headings.forEach((heading, at) => {
      if (this.columns[at] === this.column) heading.setAttribute('aria-sort', this.rising ? 'ascending' : 'descending');
      else heading.removeAttribute('aria-sort');
    });
    this.search(this.isMatch);
  }

  // Returns the rows that match. `isMatch` is null for no search.
  search(isMatch) {
    this.isMatch = isMatch;
    this.found = isMatch ? this.sorted.filter(isMatch) : this.sorted;
    this.limit = FIRST_ROWS;
    this.draw();
    return this.found;
  }

  // An open row stays on view, wherever it ranks.
  draw(limit = this.limit) {
    const shown = this.found.filter((row, at) => at < limit || row === this.revealed ||
                                                 (this.open.size && this.open.has(plainTitleOf(row))));
    this.body.replaceChildren();
    this.lines = new Map(shown.map(row => [row, this.body.appendChild(this.line(row))]));
    for (const row of shown) this.expand(row, this.open.has(plainTitleOf(row)));
    if (shown.length) this.makeTabStop(shown[0]);
    this.end.textContent = this.found.length ? '' : this.rows.length ? 'No name matches.' : 'The trace has no spans.';
    if (this.found.length > shown.length) {
      this.end.append(`${formatCount(shown.length)} of ${counted(this.found.length, 'name')}. `,
                      button('action', () => this.showMore(), 'Show more'));
    }
    this.fit();
  }

  showMore() {
    const firstNew = this.found[this.limit];
    this.limit *= 4;
    this.draw();
    this.focus(firstNew);
  }

  // Where the columns do not fit side by side, each row wraps.
  fit(width = this.element.clientWidth) {
    this.table.className = 'narrowest';
    this.table.className = this.table.offsetWidth > width ? 'stacked' : '';
  }

  line(row) {
    const line = element('tr', 'row', ...this.columns.map(column => {
      const cell = element('td', '', column.cell(row));
      cell.dataset.key = column.key;
      return cell;
    }));
    line.addEventListener('click', () => this.toggle(row));
    return line;
  }

  toggle(row) {
    const title = plainTitleOf(row);
    if (!this.open.delete(title)) this.open.add(title);
    remember('open', this.open);
    this.expand(row, this.open.has(title));
    this.makeTabStop(row);
  }

  expand(row, isOpen) {
    const line = this.lines.get(row);
    if (line.classList.contains('open')) line.nextSibling.remove();
    line.classList.toggle('open', isOpen);
    line.querySelector('button').setAttribute('aria-expanded', isOpen);
    if (!isOpen) return;
    const cell = element('td', '', element('div', 'inside', ...this.detailOf(row)));
    cell.colSpan = this.columns.length;
    line.after(element('tr', 'detail', cell));
  }

  // The rows are one stop for Tab, and the arrow keys move between them.
  makeTabStop(row) {
    for (const [other, line] of this.lines) line.querySelector('button').tabIndex = other === row ? 0 : -1;
  }

  focus(row) {
    if (!this.lines.has(row)) {
      this.revealed = row;
      this.draw();
    }
    this.makeTabStop(row);
    this.lines.get(row).querySelector('button').focus();
  }

  onKey(event) {
    const rows = [...this.lines.keys()];
    const at = rows.findIndex(row => this.lines.get(row).contains(event.target));
    const next = at >= 0 && rows[{ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: rows.length - 1}[event.key]];
    if (!next) return;
    event.preventDefault();
    this.focus(next);
  }
}
