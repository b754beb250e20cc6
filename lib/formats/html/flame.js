const FRAME_HEIGHT = 26;
const NARROWEST_FRAME = 1 / 1000; // of the graph; zooming in brings out the rest
const NARROWEST_LABEL = 1 / 50;

function frameOf([name, self, inner, isFunction], parent) {
  const frame = {name, self, parent, isFunction};
  frame.children = inner.map(child => frameOf(child, frame)).sort((a, b) => b.total - a.total);
  frame.total = frame.children.reduce((sum, child) => sum + child.total, self);
  return frame;
}

// A name has one colour everywhere, and in every report: warm for a span, and cool for samples.
function hueOf({name, isFunction}) {
  let hash = 0;
  for (const character of name) hash = Math.imul(hash ^ character.codePointAt(0), 0x9e3779b1);
  return (isFunction ? 170 : 4) + (hash >>> 16) % 46;
}

class Flame {
  constructor(frames) {
    this.root = frameOf(['all', 0, frames], null);
    this.query = '';
    byId('reset').addEventListener('click', () => this.zoom(this.root));
    byId('flame').addEventListener('mouseleave', () => this.describe(this.top));
    this.zoom(this.root);
  }

  search(query) {
    this.query = query;
    this.zoom(this.top);
  }

  zoom(top) {
    const graph = byId('flame');
    const hadFocus = graph.contains(document.activeElement);
    const outer = [];

    this.top = top;
    this.depth = 0;
    for (let frame = top.parent; frame; frame = frame.parent) outer.unshift(frame);
    graph.replaceChildren();
    outer.forEach((frame, depth) => this.place(frame, depth, 0, 1).classList.add('outer'));
    if (top.total) this.draw(top, outer.length, 0);
    // It never shrinks, or the page would jump under the pointer.
    this.height = Math.max(this.height ?? 0, this.depth * FRAME_HEIGHT);
    graph.style.height = `${this.height}px`;
    byId('reset').hidden = top === this.root;
    if (hadFocus) graph.children[outer.length].focus({preventScroll: true});
    this.describe(top);
  }

  draw(frame, depth, left) {
    const width = frame.total / this.top.total;
    if (width < NARROWEST_FRAME) return;
    this.place(frame, depth, left, width);
    for (const child of frame.children) {
      this.draw(child, depth + 1, left);
      left += child.total / this.top.total;
    }
  }

  place(frame, depth, left, width) {
    const box = button('frame', () => this.zoom(frame), width < NARROWEST_LABEL ? '' : frame.name);
    box.classList.toggle('outer', frame === this.root);
    box.classList.toggle('dimmed', !matches(frame.name, this.query));
    box.setAttribute('aria-label', frame.name);
    box.style.setProperty('--hue', hueOf(frame));
    Object.assign(box.style, {top: `${depth * FRAME_HEIGHT}px`, left: percent(left), width: percent(width)});
    for (const event of ['mouseenter', 'focus']) box.addEventListener(event, () => this.describe(frame));
    this.depth = Math.max(this.depth, depth + 1);
    return byId('flame').appendChild(box);
  }

  describe(frame) {
    const status = byId('flame-status');
    if (!this.root.total) {
      status.textContent = 'No time was spent in a complete span on a stack.';
      return;
    }
    status.replaceChildren(element('bdi', '', frame.name), ` ${formatTime(frame.total)}`);
    if (frame !== this.root) {
      status.append(`, ${formatShare(frame.total / this.root.total)} of all; self ${formatTime(frame.self)}`);
    }
  }
}

