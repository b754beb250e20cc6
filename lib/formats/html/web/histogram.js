import {byId, counted, element, formatShare, formatTime, percent, placed} from './common.js';

// A logarithmic scale. A row's bins, and the levels of its heat map, divide its own evenly.
export function scaleOf({min, max}) {
  const low = Math.max(min, 1);
  const range = Math.log(Math.max(max, 1) / low);
  return {
    isPoint: range === 0,
    timeAt: share => (share ? low * Math.exp(range * share) : min),
    shareOf: time => (range ? Math.log(Math.max(time, 1) / low) / range : 0.5),
  };
}

// No bin with a span in it is too low to see, since the rare ones are what one looks for.
function heightsOf(bins, least) {
  const most = Math.max(...bins);
  return bins.map(count => count && Math.max(count / most, least));
}

export function sparkline(row) {
  const svg = byId('spark').content.firstElementChild.cloneNode(true);
  const step = 1 / (row.bins.length > 1 ? row.bins.length : 12);
  const left = (1 - step * row.bins.length) / 2;
  const bars = heightsOf(row.bins, 0.1).map(
    (height, at) => (height ? `M${left + at * step} 1h${step}v${-height}h${-step}z` : ''));
  svg.firstElementChild.setAttribute('d', bars.join(''));
  return svg;
}

// A caption that says what the pointer is on, while it is on a part of the chart.
export function captionFor(chart, text, describe) {
  const caption = element('h3', 'caption', text);
  chart.addEventListener('mouseover', event => { caption.textContent = describe(event.target) ?? text; });
  chart.addEventListener('mouseleave', () => { caption.textContent = text; });
  return caption;
}

export function ticksOf(shares, labelAt) {
  return shares.map(share => {
    const tick = placed(element('span', 'tick', labelAt(share)), share);
    tick.style.transform = `translateX(${percent(share % 1 ? -0.5 : -share)})`;
    return tick;
  });
}

function markersOf(row, axis) {
  return ['p50', 'p99'].filter(key => row[key] !== null).map(key => {
    const share = axis.shareOf(row[key]);
    return placed(element('span', share > 0.6 ? 'marker flipped' : 'marker', `${key} ${formatTime(row[key])}`), share);
  });
}

// `range` is wider than the row's own where two histograms share an axis.
export function histogram(row, prefix = 'Durations', range = row) {
  const [own, axis] = [scaleOf(row), scaleOf(range)];
  const edge = at => formatTime(own.timeAt(at / row.bins.length));
  const bins = heightsOf(row.bins, 0.02).map(height => {
    const bar = element('div');
    bar.style.height = percent(height);
    return element('div', 'bin', bar);
  });
  const width = Math.max(axis.shareOf(row.max) - axis.shareOf(row.min), 0.02);
  const bars = placed(element('div', 'bars', ...bins), Math.min(axis.shareOf(row.min), 1 - width), width);
  const chart = element('div', 'chart', bars,
                        ...ticksOf(axis.isPoint ? [0.5] : [0, 0.5, 1], share => formatTime(axis.timeAt(share))),
                        ...(axis.isPoint ? [] : markersOf(row, axis)));
  const caption = captionFor(bars, `${prefix} of ${counted(row.count, 'span')}, on a log scale`, target => {
    const at = bins.indexOf(target.closest('.bin'));
    const count = row.bins[at];
    return at < 0 ? null : `${edge(at)} to ${edge(at + 1)}: ${counted(count, 'span')}, ${formatShare(count / row.count)}`;
  });
  return element('div', '', caption, chart);
}
