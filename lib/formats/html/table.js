const COLUMNS = {
  name: 'The name, and the group unless it is Default',
  count: 'Complete spans',
  total: 'Time in these spans; recursion counts once',
  self: 'Total, less the time in the spans inside and the overhead',
  mean: 'Mean duration',
};
const OVERHEAD_COLUMN = {
  overhead: 'What tracing added to the total, by estimate. Sorting by total leaves it out',
};
const SCHED_COLUMNS = {
  cpu: 'Time on a CPU, with that of the spans inside',
  runnable: 'Time waiting for a CPU',
  blocked: 'Time waiting for locks, I/O or timers',
  switches: 'How often the thread left the CPU',
};
const FIRST_ROWS = 200;

class Table {
  constructor(rows, percentiles) {
    this.rows = rows;
    const ifAny = (key, columns) => rows.some(row => key in row) ? columns : {};
    const asked = percentiles.map(key => [key, `${key.slice(1)}% of the spans took no longer`]);
    this.columns = {...COLUMNS, ...Object.fromEntries(asked), max: 'The slowest',
                    ...ifAny('overhead', OVERHEAD_COLUMN), ...ifAny('cpu', SCHED_COLUMNS)};
    this.open = new Set();
    this.largest = rows.reduce((most, row) => Math.max(most, row.total), 1);
    this.headings = new Map(Object.keys(this.columns).map(key => [key, this.heading(key)]));
    byId('table').tHead.rows[0].append(...this.headings.values(),
                                       element('th', '', element('span', '', 'histogram')));
    this.query = '';
    this.limit = FIRST_ROWS;
    this.sort('total');
  }

  heading(key) {
    const heading = element('th', '', button('', () => this.sort(key), key));
    heading.title = this.columns[key];
    return heading;
  }

  sort(key) {
    this.rising = key === this.key ? !this.rising : key === 'name';
    this.key = key;
    const collator = new Intl.Collator('en', {numeric: true});
    const figure = row => key === 'total' ? row.total - (row.overhead ?? 0) : row[key] ?? -1;
    const order = key === 'name' ? (a, b) => collator.compare(a.name, b.name)
                                 : (a, b) => figure(a) - figure(b);
    this.rows.sort(this.rising ? order : (a, b) => order(b, a));
    this.headings.forEach(heading => heading.removeAttribute('aria-sort'));
    this.headings.get(key).setAttribute('aria-sort', this.rising ? 'ascending' : 'descending');
    this.draw();
  }

  search(query) {
    this.query = query;
    this.limit = FIRST_ROWS;
    this.draw();
  }

  draw() {
    const found = this.rows.filter(({name, group, values}) =>
      matches(name, this.query) || matches(values ?? '', this.query) ||
      (group !== 'Default' && matches(group, this.query)));
    const body = byId('table').tBodies[0];
    const end = byId('table-end');

    body.replaceChildren();
    for (const row of found.slice(0, this.limit)) {
      this.expand(body.appendChild(this.line(row)), row, this.open.has(row));
    }
    end.textContent = found.length ? '' : this.rows.length ? 'No name matches.' : 'The trace has no spans.';
    if (found.length > this.limit) {
      const more = () => { this.limit *= 2; this.draw(); };
      end.append(`${formatCount(this.limit)} of ${counted(found.length, 'name')}. `,
                 button('', more, 'Show more'));
    }
  }

  cell(row, key) {
    if (key === 'name') {
      const flag = row.incomplete ? element('span', 'flag', `+${formatCount(row.incomplete)} incomplete`) : '';
      return element('td', '', element('button', '', element('span', 'clamped', titleOf(row), flag)));
    }
    if (!(key in row)) return element('td', '', '-');
    if (key === 'count' || key === 'switches') return element('td', '', formatCount(row[key]));
    const cell = element('td', '', row.count ? formatTime(row[key]) : '-');
    if (key === 'total' || key === 'self') {
      cell.className = 'share';
      cell.style.setProperty('--share', percent(row[key] / this.largest));
    }
    return cell;
  }

  line(row) {
    const line = element('tr', 'row', ...Object.keys(this.columns).map(key => this.cell(row, key)),
                         element('td', '', sparkline(row)));
    line.addEventListener('click', () => this.expand(line, row, !this.open.has(row)));
    return line;
  }

  expand(line, row, open) {
    if (line.classList.contains('open')) line.nextSibling.remove();
    line.classList.toggle('open', open);
    line.querySelector('button').setAttribute('aria-expanded', open);
    this.open[open ? 'add' : 'delete'](row);
    if (open) line.after(detailOf(row, line.cells.length));
  }
}

function detailOf(row, width) {
  const slowest = element('div', '', element('h3', '', 'Its slowest spans'),
                          ...slowSpans(row.slowest, false, 'These are kept for the 1,000 costliest names only.'));
  const cell = element('td', '', row.count ? element('div', '', histogram(row), slowest)
                                           : 'None of its spans is complete, so it has no durations.');
  if (row.location) {
    cell.prepend(element('p', 'aside location', 'Begins at ', element('bdi', '', row.location),
                         row.hasOtherLocations ? ', and elsewhere' : ''));
  }
  cell.colSpan = width;
  return element('tr', 'detail', cell);
}

