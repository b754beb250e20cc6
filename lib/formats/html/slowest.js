function argumentOf([key, value]) {
  return element('span', 'argument', element('bdi', '', key), ' ', element('bdi', '', value));
}

function childOf(child) {
  return element('span', 'child', element('span', 'soft', 'biggest child '), titleOf(child),
                 ` ${formatTime(child.duration)}`);
}

function timesOf(span) {
  const bar = element('span', 'split', ...TIMES.map(key => {
    const part = element('span', key);
    part.style.width = percent(span[key] / (span.duration || 1));
    return part;
  }));
  const switches = `${formatCount(span.switches)} context switch${span.switches === 1 ? '' : 'es'}`;
  return element('span', 'times', bar,
                 ...TIMES.map(key => element('span', `key ${key}`, `${key} ${formatTime(span[key])}`)),
                 element('span', 'soft', span.unknown ? `${formatTime(span.unknown)} unknown, ${switches}` : switches));
}

function slowSpan(span, withTitle) {
  const facts = `at ${formatTime(span.at)}, self ${formatTime(span.self)}, ` +
                (span.overhead ? `overhead ${formatTime(span.overhead)}, ` : '') +
                `pid ${span.pid}, tid ${span.tid}`;
  const body = element('div', '', element('span', 'soft', facts), ...span.arguments.map(argumentOf));
  if (withTitle) body.prepend(titleOf(span));
  if (span.location) body.append(element('bdi', 'soft location', span.location));
  if (span.leftOut) body.append(element('span', 'soft', `and ${span.leftOut} more`));
  if (span.child) body.append(childOf(span.child));
  if ('cpu' in span) body.append(timesOf(span));
  return element('div', 'span', element('strong', '', formatTime(span.duration)), body);
}

function slowSpans(spans, withTitles, ifNone) {
  return spans.length ? spans.map(span => slowSpan(span, withTitles)) : [element('p', 'aside', ifNone)];
}

