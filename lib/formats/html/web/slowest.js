import {element, formatCount, formatTime, isolated, titleOf} from './common.js';
import {timeline} from './timeline.js';

function argumentOf([key, value]) {
  return element('span', 'argument', isolated(key), ' ', isolated(value));
}

function childOf(child) {
  return element('span', 'child', element('span', 'soft', 'biggest child '), titleOf(child),
                 ` ${formatTime(child.duration)}`);
}

function timesOf(span) {
  const times = ['cpu', 'runnable', 'blocked', 'unknown'].filter(key => key in span);
  const switches = `${formatCount(span.switches)} context switch${span.switches === 1 ? '' : 'es'}`;
  return element('span', 'times soft', [...times.map(key => `${key} ${formatTime(span[key])}`), switches].join(', '));
}

function slowSpan(span, withTitle) {
  const facts = `at ${formatTime(span.at)}, self ${formatTime(span.self)}, ` +
                (span.overhead ? `overhead ${formatTime(span.overhead)}, ` : '') +
                `pid ${span.pid}, tid ${span.tid}`;
  const body = element('div', 'facts', element('span', 'soft', facts), ...span.arguments.map(argumentOf));
  if (withTitle) body.prepend(titleOf(span));
  if (span.leftOut) body.append(element('span', 'soft', `and ${span.leftOut} more`));
  if (withTitle && span.location) body.append(isolated(span.location, 'soft location'));
  if (span.child && !span.steps) body.append(childOf(span.child));
  if ('cpu' in span) body.append(timesOf(span));
  if (span.steps) body.append(timeline(span));
  return element('div', 'span', element('strong', '', formatTime(span.duration)), body);
}

export function slowSpans(spans, withTitles, ifNone) {
  return spans.length ? spans.map(span => slowSpan(span, withTitles)) : [element('p', 'aside', ifNone)];
}
