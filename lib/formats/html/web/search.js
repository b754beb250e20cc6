// The search box, which filters the table and picks out frames in every flame graph.
import {recall, remember} from './address.js';
import {byId, counted, formatCount, plainTitleOf} from './common.js';

export class Search {
  constructor(table, flames) {
    Object.assign(this, {table, flames, box: byId('search')});
    this.box.addEventListener('input', () => {
      remember('find', this.box.value ? [this.box.value] : []);
      this.apply();
    });
    this.box.addEventListener('keydown', event => {
      if (event.key !== 'Enter' && event.key !== 'ArrowDown') return;
      event.preventDefault();
      if (this.rows.length) this.goToName();
      else this.goToFrame();
    });
    byId('to-name').addEventListener('click', () => this.goToName());
    byId('to-frame').addEventListener('click', () => {
      this.goToFrame();
      byId('to-frame').focus({preventScroll: true});
    });
    document.addEventListener('keydown', event => {
      if (event.key !== '/' || event.target === this.box) return;
      event.preventDefault();
      this.box.focus({preventScroll: true});
      this.box.select();
    });
  }

  restore() {
    this.box.value = recall('find')[0] ?? '';
    this.apply();
  }

  apply() {
    const query = this.box.value.trim().toLowerCase();
    const has = text => text.toLowerCase().includes(query);

    this.query = query;
    this.rows = this.table.search(query ? row => has(plainTitleOf(row)) : null);
    // Frames have no groups, so they also match through the rows of their names.
    const names = new Set(this.rows.map(row => row.name));
    const isMatch = query ? frame => has(frame.name) || (!frame.kind && names.has(frame.name)) : null;
    this.frames = this.flames.flatMap(flame => flame.search(isMatch).map(frame => ({flame, frame})));
    this.visited = 0;
    byId('to-name').hidden = !query || !this.rows.length;
    byId('to-frame').hidden = !this.frames.length;
    this.showCounts();
  }

  showCounts() {
    const frames = this.visited ? `frame ${formatCount(this.visited)} of ${formatCount(this.frames.length)}`
                                : counted(this.frames.length, 'frame');
    byId('found').textContent = this.query && `${counted(this.rows.length, 'name')}, ${frames}`;
  }

  goToName() {
    const isExact = row => [row.name, plainTitleOf(row)].some(text => text.toLowerCase() === this.query);
    this.table.focus(this.rows.find(isExact) ?? this.rows[0]);
  }

  goToFrame() {
    if (!this.frames.length) return;
    const {flame, frame} = this.frames[this.visited % this.frames.length];
    this.visited = this.visited % this.frames.length + 1;
    flame.reveal(frame);
    this.showCounts();
  }
}
