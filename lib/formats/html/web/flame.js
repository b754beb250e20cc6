// One flame graph, or two that share their frames, their zoom and their scale.
import {recall, remember} from './address.js';
import {button, element, formatShare, formatTime, isolated, placed, tinted} from './common.js';

const FRAME_HEIGHT = 24;
const NARROWEST_FRAME = 1 / 1000; // of the graph; zooming in brings out the rest
const NARROWEST_LABEL = 1 / 50;
const MAX_NARROW_MATCHES = 500;

const sumOf = numbers => numbers.reduce((sum, number) => sum + number, 0);

// `self` is a time, or one for each graph. A function has the state that it ran or waited in.
function frameOf([name, self, inner, kind], parent) {
  const frame = {name, kind, parent, selfs: [self].flat(), state: kind === 'function' ? parent.state ?? 'cpu' : kind};
  frame.children = inner.map(child => frameOf(child, frame)).sort((a, b) => sumOf(b.totals) - sumOf(a.totals));
  frame.totals = frame.selfs.map((own, side) => own + sumOf(frame.children.map(child => child.totals[side])));
  return frame;
}

function pathOf(frame) {
  return frame.parent ? [...pathOf(frame.parent), frame] : [frame];
}

// Two lists of frames as one, with a self time for each.
export function pairFrames(...sides) {
  const paired = new Map();
  sides.forEach((frames, side) => {
    for (const [name, self, inner, kind] of frames) {
      const key = `${kind} ${name}`;
      if (!paired.has(key)) paired.set(key, {name, kind, selfs: [0, 0], inner: [[], []]});
      paired.get(key).selfs[side] = self;
      paired.get(key).inner[side] = inner;
    }
  });
  return [...paired.values()].map(({name, kind, selfs, inner}) => [name, selfs, pairFrames(...inner), kind]);
}

export class Flame {
  // `key` keeps its zoom in the address. `sides` has a label for each graph.
  constructor(key, frames, sides = ['']) {
    this.key = key;
    this.sides = sides;
    this.root = frameOf(['all', sides.map(() => 0), frames], null);
    this.matches = [];
    this.status = element('p', 'flame-status');
    this.status.setAttribute('aria-live', 'polite');
    this.reset = button('action', () => this.zoom(this.root), 'Reset zoom');
    this.stretch = button('action stretch', () => this.toggleStretch(), 'Stretch both');
    this.stretch.hidden = sides.length < 2;
    this.graphs = sides.map(() => element('div', 'graph'));
    this.element = element('div', 'flame', element('div', 'flame-top', this.status, this.stretch, this.reset),
                           ...this.graphs.flatMap((graph, side) => [sides[side] && element('h3', '', sides[side]), graph]));
    this.element.addEventListener('mouseleave', () => this.describe(this.top));
    this.element.addEventListener('keydown', event => this.onKey(event));
  }

  restore() {
    this.top = recall(this.key).reduce(
      (frame, name) => frame.children.find(child => child.name === name) ?? frame, this.root);
    this.isStretched = recall(`${this.key}-scale`).includes('own');
    this.draw();
  }

  // On a shared scale, the quicker side can be too narrow to read.
  toggleStretch() {
    this.isStretched = !this.isStretched;
    remember(`${this.key}-scale`, this.isStretched ? ['own'] : []);
    this.draw();
  }

  zoom(top) {
    const side = this.graphs.findIndex(graph => graph.contains(document.activeElement));
    this.top = top;
    remember(this.key, pathOf(top).slice(1).map(frame => frame.name));
    this.draw();
    if (side >= 0) this.focus(top, side);
  }

  // Returns the frames that match, widest first. `isMatch` is null for no search.
  search(isMatch) {
    const matches = [];
    const visit = frame => {
      frame.isMatch = frame !== this.root && Boolean(isMatch?.(frame));
      if (frame.isMatch) matches.push(frame);
      frame.holdsMatch = frame.children.filter(visit).length > 0 || frame.isMatch;
      return frame.holdsMatch;
    };
    visit(this.root);
    this.matches = matches.sort((a, b) => sumOf(b.totals) - sumOf(a.totals));
    this.draw();
    return this.matches;
  }

  // Zooms only as far as is needed to read the frame.
  reveal(frame) {
    const isReadable = top => Math.max(...frame.totals) >= 5 * NARROWEST_LABEL * Math.max(...top.totals);
    this.zoom(pathOf(frame).find(isReadable));
    this.focus(frame, frame.totals.indexOf(Math.max(...frame.totals)));
    document.activeElement.scrollIntoView({block: 'center'});
  }

  // Each graph is one stop for Tab, and the arrow keys move within it.
  focus(frame, side) {
    const boxes = this.boxes[side];
    if (!boxes.has(frame)) return;
    for (const [other, box] of boxes) box.tabIndex = other === frame ? 0 : -1;
    boxes.get(frame).focus({preventScroll: true});
  }

  onKey(event) {
    const side = this.graphs.indexOf(event.target.parentNode);
    if (event.key === 'Escape') this.zoom(this.root);
    if (side < 0 || !event.key.startsWith('Arrow') || event.altKey) return;
    const boxes = this.boxes[side];
    const [frame] = [...boxes].find(([, box]) => box === event.target);
    const level = [...boxes.keys()].filter(other => boxes.get(other).style.top === event.target.style.top);
    this.focus({ArrowUp: frame.parent, ArrowDown: frame.children.find(child => boxes.has(child)),
                ArrowLeft: level[level.indexOf(frame) - 1], ArrowRight: level[level.indexOf(frame) + 1]}[event.key], side);
    event.preventDefault();
  }

  draw() {
    const outer = pathOf(this.top).slice(0, -1);
    this.boxes = this.graphs.map(() => new Map());
    this.graphs.forEach((graph, side) => {
      this.whole = this.isStretched ? this.top.totals[side] : Math.max(...this.top.totals);
      this.depth = 0;
      this.narrowMatches = 0;
      outer.forEach((frame, depth) => this.place(frame, side, depth, 0, 1).classList.add('outer'));
      if (this.whole) this.drawTree(this.top, side, outer.length, 0);
      graph.replaceChildren(...this.boxes[side].values());
      // It never shrinks, or the page would jump under the pointer.
      graph.style.height = `${Math.max(parseInt(graph.style.height || '0', 10), this.depth * FRAME_HEIGHT)}px`;
    });
    this.reset.setAttribute('aria-disabled', this.top === this.root);
    this.stretch.textContent = this.isStretched ? 'Use one scale' : 'Stretch both';
    this.describe(this.top);
  }

  drawTree(frame, side, depth, left) {
    const width = frame.totals[side] / this.whole;
    const isKept = frame === this.top || (width && frame.holdsMatch && this.narrowMatches < MAX_NARROW_MATCHES);
    if (width < NARROWEST_FRAME && !isKept) return;
    this.narrowMatches += width < NARROWEST_FRAME;
    this.place(frame, side, depth, left, width);
    let childLeft = left;
    for (const child of frame.children) {
      this.drawTree(child, side, depth + 1, childLeft);
      childLeft += child.totals[side] / this.whole;
    }
  }

  place(frame, side, depth, left, width) {
    const box = button(`frame ${frame.state ?? ''}`, () => this.zoom(frame), width < NARROWEST_LABEL ? '' : frame.name);
    box.classList.toggle('outer', frame === this.root);
    box.classList.toggle('match', Boolean(frame.isMatch));
    box.classList.toggle('dimmed', this.matches.length > 0 && !frame.isMatch);
    box.setAttribute('aria-label', frame.name);
    box.tabIndex = frame === this.top ? 0 : -1;
    box.style.top = `${depth * FRAME_HEIGHT}px`;
    for (const event of ['mouseenter', 'focus']) box.addEventListener(event, () => this.describe(frame));
    this.depth = Math.max(this.depth, depth + 1);
    this.boxes[side].set(frame, box);
    return placed(tinted(box, frame.name), left, width);
  }

  describe(frame) {
    const [total] = frame.totals;
    let words = ` ${formatTime(total)}`;
    if (this.sides.length > 1) {
      words = ` ${this.sides.map((label, side) => `${label.toLowerCase()} ${formatTime(frame.totals[side])}`).join(', ')}`;
    } else if (frame !== this.root) {
      words += `, ${formatShare(total / this.root.totals[0])} of all; self ${formatTime(frame.selfs[0])}`;
    }
    if (sumOf(this.root.totals)) this.status.replaceChildren(isolated(frame.name), words);
    else this.status.textContent = 'No time was spent in a complete span on a stack.';
  }
}
