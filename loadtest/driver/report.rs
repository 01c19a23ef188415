//! The results as a Markdown table. A ratio only ever compares two figures of the same round.

use std::fmt;

use crate::proxy::Kind;

pub struct Figure {
    name: String,
    unit: &'static str,
    value: f64,
}

impl Figure {
    pub fn micros(name: String, value: f64) -> Self {
        Self { name, unit: "µs", value }
    }

    pub fn kib(name: String, value: f64) -> Self {
        Self { name, unit: "KiB", value }
    }
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
}

impl Report {
    pub fn record(&mut self, kind: Kind, figures: Vec<Figure>) {
        for Figure { name, unit, value } in figures {
            let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
                self.rows.push(Row { name, unit, nginx: Vec::new(), fuseline: Vec::new() });
                self.rows.len() - 1
            });
            match kind {
                Kind::Nginx => self.rows[index].nginx.push(value),
                Kind::Fuseline => self.rows[index].fuseline.push(value),
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| {:<32} |     nginx |  Fuseline |  Ratio | Over the rounds |", "Figure")?;
        writeln!(out, "|{:-<34}|----------:|----------:|-------:|----------------:|", "")?;
        self.rows.iter().try_for_each(|row| writeln!(out, "{row}"))
    }
}

/// One value per round for each proxy.
struct Row {
    name: String,
    unit: &'static str,
    nginx: Vec<f64>,
    fuseline: Vec<f64>,
}

impl Row {
    /// Noise can make an added time negative, and such a round has no ratio.
    fn ratios(&self) -> Option<Spread> {
        let rounds = self.fuseline.iter().zip(&self.nginx);
        let positive = rounds.filter(|&(&ours, &theirs)| ours > 0.0 && theirs > 0.0);
        Spread::of(positive.map(|(ours, theirs)| ours / theirs).collect())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [nginx, fuseline] = [&self.nginx, &self.fuseline].map(|values| {
            Spread::of(values.clone()).map(|spread| format!("{:.1} {}", spread.median, self.unit))
        });
        let ratios = self.ratios();
        let ratio = ratios.map(|spread| format!("{:.2}x", spread.median));
        let range = ratios.map(|spread| format!("{:.2} to {:.2}", spread.least, spread.most));
        let [nginx, fuseline, ratio, range] =
            [nginx, fuseline, ratio, range].map(Option::unwrap_or_default);
        write!(out, "| {:<32} | {nginx:>9} | {fuseline:>9} | {ratio:>6} | {range:>15} |", self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { least, median, most })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_taken_within_rounds() {
        let mut report = Report::default();
        for (nginx, fuseline) in [(10.0, 40.0), (20.0, 20.0), (-1.0, 5.0), (30.0, 90.0)] {
            report.record(Kind::Nginx, vec![Figure::micros("CPU".into(), nginx)]);
            report.record(Kind::Fuseline, vec![Figure::micros("CPU".into(), fuseline)]);
        }
        assert_eq!(report.rows[0].ratios(), Some(Spread { least: 1.0, median: 3.0, most: 4.0 }));
    }
}
