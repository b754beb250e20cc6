// A row's bins are equally wide on a logarithmic scale, from its least duration to its greatest.
function scaleOf(row) {
  const low = Math.max(row.min, 1);
  const range = Math.log(Math.max(row.max, 1) / low);
  return {
    timeAt: share => (share ? low * Math.exp(range * share) : row.min),
    shareOf: time => Math.log(Math.max(time, 1) / low) / range,
  };
}

// No bin with a span in it is too low to see, since the rare ones are what one looks for.
function heightsOf(bins, least) {
  const most = Math.max(...bins);
  return bins.map(count => count && Math.max(count / most, least));
}

function sparkline(row) {
  const svg = byId('spark').content.firstElementChild.cloneNode(true);
  const step = 1 / (row.bins.length > 1 ? row.bins.length : 12);
  const left = (1 - step * row.bins.length) / 2;
  const bars = heightsOf(row.bins, 0.1).map(
    (height, at) => (height ? `M${left + at * step} 1h${step}v${-height}h${-step}z` : ''));
  svg.firstElementChild.setAttribute('d', bars.join(''));
  return svg;
}

function barsOf(row, scale, caption) {
  const edge = at => formatTime(scale.timeAt(at / row.bins.length));
  const resting = caption.textContent;
  const bars = element('div', 'bars', ...heightsOf(row.bins, 0.02).map((height, at) => {
    const count = row.bins[at];
    const bin = element('div', 'bin', element('div'));
    bin.firstChild.style.height = percent(height);
    bin.addEventListener('mouseenter', () => {
      caption.textContent =
        `${edge(at)} to ${edge(at + 1)}: ${counted(count, 'span')}, ${formatShare(count / row.count)}`;
    });
    return bin;
  }));
  bars.addEventListener('mouseleave', () => { caption.textContent = resting; });
  return bars;
}

function placed(className, share, text) {
  const label = element('span', className, text);
  label.style.left = percent(share);
  return label;
}

function histogram(row) {
  const scale = scaleOf(row);
  const spread = row.bins.length > 1;
  const caption = element('h3', '', `Durations of ${counted(row.count, 'span')}, on a log scale`);
  const chart = element('div', 'chart', barsOf(row, scale, caption));

  for (const share of spread ? [0, 0.25, 0.5, 0.75, 1] : [0.5]) {
    const tick = placed('tick', share, formatTime(scale.timeAt(share)));
    tick.style.transform = `translateX(${percent(share % 1 ? -0.5 : -share)})`;
    chart.append(tick);
  }
  for (const key of spread ? ['p50', 'p99'].filter(known => row[known] !== null) : []) {
    const share = scale.shareOf(row[key]);
    chart.append(placed(share > 0.75 ? 'marker flipped' : 'marker', share,
                        `${key} ${formatTime(row[key])}`));
  }
  return element('div', '', caption, chart);
}

