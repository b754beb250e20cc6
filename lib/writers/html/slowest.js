function argumentOf([key, value]) {
  return element('span', 'argument', element('bdi', '', key), ' ', element('bdi', '', value));
}

function slowSpan(span, withTitle) {
  const facts = `at ${formatTime(span.at)}, self ${formatTime(span.self)}, ` +
                `pid ${span.pid}, tid ${span.tid}`;
  const body = element('div', '', element('span', 'soft', facts), ...span.arguments.map(argumentOf));
  if (withTitle) body.prepend(titleOf(span));
  if (span.leftOut) body.append(element('span', 'soft', `and ${span.leftOut} more`));
  return element('div', 'span', element('strong', '', formatTime(span.duration)), body);
}

function slowSpans(spans, withTitles, ifNone) {
  return spans.length ? spans.map(span => slowSpan(span, withTitles)) : [element('p', 'aside', ifNone)];
}

