//! `--write`: puts a table into the docs, and draws the chart.

use std::fs;

use anyhow::{Context, Result};

use crate::report::{Bar, Table};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";

pub(crate) fn write(mode: &str, table: &Table) -> Result<()> {
    fs::write(PAGE, fill(&fs::read_to_string(PAGE)?, mode, &table.text)?)?;
    if !table.bars.is_empty() {
        fs::write(CHART, chart(&table.bars))?;
    }
    Ok(())
}

/// Fails now if `write` would fail for want of its markers.
pub(crate) fn check(mode: &str) -> Result<()> {
    fill(&fs::read_to_string(PAGE)?, mode, "").map(drop)
}

fn fill(page: &str, mode: &str, text: &str) -> Result<String> {
    let (open, close) = (format!("<!-- bench:{mode} -->"), format!("<!-- /bench:{mode} -->"));
    let (before, rest) = page.split_once(&open).with_context(|| format!("{PAGE} has no {open}"))?;
    let (_, after) = rest.split_once(&close).with_context(|| format!("{PAGE} has no {close}"))?;
    Ok(format!("{before}{open}\n\n{text}\n{close}{after}"))
}

/// It has a background of its own, since an image cannot know its page's.
fn chart(bars: &[Bar]) -> String {
    let most = bars.iter().map(|bar| bar.ratio.max(bar.target)).fold(1.0, f64::max).ceil();
    let x = |ratio: f64| 310.0 + ratio / most * 390.0;
    let bottom = 48 + bars.len() * 28;
    let height = bottom + 30;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {height}" width="780" role="img" font-family="sans-serif" font-size="13">"#
        ),
        "<title>CPU per call, as a ratio to nginx</title>".into(),
        "<style>svg{fill:#1f2328;color:#1f2328}.page{fill:#fff}line{stroke:currentColor}\
         @media(prefers-color-scheme:dark){svg{fill:#e6edf3;color:#e6edf3}.page{fill:#0d1117}}</style>"
            .into(),
        format!(r#"<rect class="page" width="780" height="{height}" rx="6"/>"#),
        r#"<text x="16" y="26" font-weight="bold">CPU per call, as a ratio to nginx. Shorter is better; the tick is the target.</text>"#.into(),
    ];
    for step in (0..=most as usize).step_by((most as usize).div_ceil(8)) {
        let (x, y) = (x(step as f64), bottom + 18);
        lines
            .push(format!(r#"<line x1="{x:.1}" x2="{x:.1}" y1="42" y2="{bottom}" opacity=".2"/>"#));
        lines.push(format!(r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{step}×</text>"#));
    }
    for (Bar { title, ratio, target }, y) in bars.iter().zip((48..).step_by(28)) {
        let colour = if ratio <= target { "#3b82d6" } else { "#d9772b" };
        let (width, tick, text) = (x(*ratio) - x(0.0), x(*target), y + 14);
        let (top, end) = (y - 3, y + 21);
        lines.extend([
            format!(r#"<text x="300" y="{text}" text-anchor="end">{title}</text>"#),
            format!(r#"<rect x="310" y="{y}" width="{width:.1}" height="18" fill="{colour}"/>"#),
            format!(
                r#"<line x1="{tick:.1}" x2="{tick:.1}" y1="{top}" y2="{end}" stroke-width="2"/>"#
            ),
            format!(r#"<text x="764" y="{text}" text-anchor="end">{ratio:.2}×</text>"#),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn only_the_block_of_the_mode_is_replaced() {
        let page = "a<!-- bench:wide -->old<!-- /bench:wide -->b";
        let filled = "a<!-- bench:wide -->\n\nnew\n\n<!-- /bench:wide -->b";
        assert_eq!(fill(page, "wide", "new\n").unwrap(), filled);
        assert!(fill(page, "soak", "").is_err());
    }
}
