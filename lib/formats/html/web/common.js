// Elements, and figures in the words of the text formats.

// Every string from the trace reaches the page through append(), and so stays text.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function button(className, onClick, ...children) {
  const made = element('button', className, ...children);
  made.type = 'button';
  made.addEventListener('click', onClick);
  return made;
}

export const byId = id => document.getElementById(id);
export const percent = share => `${100 * share}%`;
export const formatCount = count => count.toLocaleString('en-US');
export const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
export const formatShare = share => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
export const linesOf = text => text.split('\n').filter(line => line);

// <bdi> keeps right-to-left text from reordering its neighbours.
export const isolated = (text, className = '') => element('bdi', className, text);

// Three significant digits, as in the summary.
export function formatTime(ns) {
  if (ns === null) return '?';
  let value = ns;
  let unit = 0;
  for (; unit < 3 && value >= 999.5; unit++) value /= 1000;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${['ns', 'us', 'ms', 's'][unit]}`;
}

export function titleOf({name, group, isAsync, values}) {
  const title = element('span', 'title', isolated(name, 'name'));
  if (group !== 'Default') title.append(isolated(group, 'group'));
  if (isAsync) title.append(element('span', 'group async', 'async'));
  if (values) title.append(' ', isolated(values, 'name'));
  return title;
}

// As the summary writes it, such as "load [io]" or "job (async) user=ann".
export function plainTitleOf({name, group, isAsync, values}) {
  return [name, group !== 'Default' && `[${group}]`, isAsync && '(async)', values].filter(part => part).join(' ');
}

// Places the element across its parent, by shares of the parent's width.
export function placed(made, left, width) {
  made.style.left = percent(left);
  if (width !== undefined) made.style.width = percent(width);
  return made;
}

// A span's name has one shade of blue everywhere, and on every page.
export function tinted(made, name) {
  let hash = 0;
  for (const character of name) hash = Math.imul(hash ^ character.codePointAt(0), 0x9e3779b1);
  made.style.setProperty('--hue', 190 + (hash >>> 16) % 45);
  return made;
}

export function addSection(id, title, hint, ...children) {
  const heading = element('div', 'heading', element('h2', '', title), element('p', '', hint));
  const section = element('section', '', heading, ...children);
  section.id = id;
  return document.querySelector('main').appendChild(section);
}

export function addNotice(heading, lines) {
  byId('notices').append(element('p', 'notice', heading ? element('strong', '', heading) : '', lines.join('\n')));
}

// A figure, a bar for it, and what it is about.
export function barLine(figure, share, className, ...words) {
  const bar = element('span', className);
  bar.style.width = percent(share);
  return element('div', 'cause', element('strong', '', figure), element('span', 'gauge', bar),
                 element('span', 'words', ...words));
}
