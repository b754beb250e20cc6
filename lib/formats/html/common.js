'use strict';

// Every string from the trace reaches the page through append(), and so stays text.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, onClick, ...children) {
  const made = element('button', className, ...children);
  made.type = 'button';
  made.addEventListener('click', onClick);
  return made;
}

const TIMES = ['cpu', 'runnable', 'blocked'];

const byId = id => document.getElementById(id);
const percent = share => `${100 * share}%`;
const formatCount = count => count.toLocaleString('en-US');
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
const formatShare = share => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
const matches = (text, query) => text.toLowerCase().includes(query);

// Three significant digits, as in the summary.
function formatTime(ns) {
  if (ns === null) return '?';
  let value = ns;
  let unit = 0;
  for (; unit < 3 && value >= 999.5; unit++) value /= 1000;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${['ns', 'us', 'ms', 's'][unit]}`;
}

// <bdi> keeps right-to-left text from reordering its neighbours.
function titleOf({name, group, isAsync, values}) {
  const title = element('span', 'title', element('bdi', 'name', name));
  if (group !== 'Default') title.append(element('bdi', 'group', group));
  if (isAsync) title.append(element('span', 'group', 'async'));
  if (values) title.append(' ', element('bdi', 'name', values));
  return title;
}

