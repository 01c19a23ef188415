//! The results, as Markdown and as JSON. A ratio only ever compares two figures of the same round.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Map, Value, json};

use crate::build::Build;
use crate::goal::{Goal, Limit};
use crate::proxy::Kind;

pub struct Figure {
    name: String,
    unit: &'static str,
    value: f64,
    goal: Goal,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), unit, value, goal: Goal::NONE }
    }

    pub fn against(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {} {}", self.name, show(self.value), self.unit)
    }
}

pub struct Report {
    builds: &'static [Build],
    rows: Vec<Row>,
}

impl Report {
    pub fn new(builds: &'static [Build]) -> Self {
        Self { builds, rows: Vec::new() }
    }

    pub fn record(&mut self, kind: Kind, figures: Vec<Figure>) {
        for Figure { name, unit, value, goal } in figures {
            let index = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
                self.rows.push(Row { name, unit, goal, rounds: BTreeMap::new() });
                self.rows.len() - 1
            });
            self.rows[index].rounds.entry(kind).or_default().push(value);
        }
    }

    pub fn to_json(&self) -> Value {
        json!({ "figures": self.rows.iter().map(Row::to_json).collect::<Value>() })
    }

    fn beside_nginx(&self, kind: Kind) -> Table {
        let heading =
            ["Figure", "nginx", kind.name(), "Ratio", "Over the rounds", "Required", "Aim"];
        let rows = self.rows.iter().map(|row| {
            vec![
                row.name.clone(),
                row.show_median(Kind::Nginx),
                row.show_median(kind),
                row.ratios(kind).map(|it| format!("{:.2}x", it.median)).unwrap_or_default(),
                row.show_range(kind),
                row.verdict(kind, row.goal.required),
                row.verdict(kind, row.goal.aim),
            ]
        });
        Table([heading.map(String::from).to_vec()].into_iter().chain(rows).collect())
    }

    /// Every proxy side by side, if there are rivals or several builds.
    fn beside_each_other(&self) -> Option<Table> {
        let has_rival = |row: &Row| row.rounds.keys().any(|kind| matches!(kind, Kind::Rival(_)));
        let rows: Vec<_> =
            self.rows.iter().filter(|row| self.builds.len() > 1 || has_rival(row)).collect();
        rows.first()?;
        let measured = rows.iter().flat_map(|row| row.rounds.keys().copied());
        let kinds: BTreeSet<_> = measured.chain(self.builds.iter().map(Kind::Fuseline)).collect();
        let heading = ["Figure"].into_iter().chain(kinds.iter().map(|kind| kind.name()));
        let rows = rows.iter().map(|row| {
            let cells = kinds.iter().map(|&kind| match row.ratios(kind) {
                Some(Spread { median, .. }) if kind != Kind::Nginx => {
                    let decimals = if median < 10.0 { 2 } else { 1 };
                    format!("{} ({median:.decimals$}x)", row.show_median(kind))
                }
                _ => row.show_median(kind),
            });
            [row.name.clone()].into_iter().chain(cells).collect()
        });
        Some(Table([heading.map(String::from).collect()].into_iter().chain(rows).collect()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let builds = self.builds.iter().map(|build| self.beside_nginx(Kind::Fuseline(build)));
        let tables: Vec<_> =
            builds.chain(self.beside_each_other()).map(|it| it.to_string()).collect();
        write!(out, "{}", tables.join("\n"))
    }
}

struct Row {
    name: String,
    unit: &'static str,
    goal: Goal,
    /// A proxy that sits out some rounds sits out the last ones.
    rounds: BTreeMap<Kind, Vec<f64>>,
}

impl Row {
    fn median(&self, kind: Kind) -> Option<f64> {
        Some(Spread::of(self.rounds.get(&kind)?.clone())?.median)
    }

    /// Noise can make an added time negative, and such a round has no ratio.
    fn ratios(&self, kind: Kind) -> Option<Spread> {
        let rounds = self.rounds.get(&kind)?.iter().zip(self.rounds.get(&Kind::Nginx)?);
        let positive = rounds.filter(|&(&value, &floor)| value > 0.0 && floor > 0.0);
        Spread::of(positive.map(|(value, floor)| value / floor).collect())
    }

    fn show_median(&self, kind: Kind) -> String {
        match self.median(kind) {
            Some(median) => format!("{} {}", show(median), self.unit),
            None if kind.is_fuseline() => "not measured".to_owned(),
            None => String::new(),
        }
    }

    /// Of the ratios, or of the figure itself where nginx has none.
    fn show_range(&self, kind: Kind) -> String {
        let Some(rounds) = self.rounds.get(&kind) else { return String::new() };
        let range = if self.rounds.contains_key(&Kind::Nginx) {
            self.ratios(kind).map(|it| format!("{:.2} to {:.2}", it.least, it.most))
        } else {
            let spread = Spread::of(rounds.clone()).filter(|_| rounds.len() > 1);
            spread.map(|it| format!("{} to {} {}", show(it.least), show(it.most), self.unit))
        };
        range.unwrap_or_default()
    }

    fn verdict(&self, kind: Kind, limits: &[Limit]) -> String {
        let judge = |&limit| {
            let (measured, most, shown) = match limit {
                Limit::TimesNginx(most) => {
                    (self.ratios(kind).map(|it| it.median), most, format!("{most}x"))
                }
                Limit::Value(most) => (self.median(kind), most, format!("{most} {}", self.unit)),
            };
            let verdict = measured.map(|measured| if measured <= most { "met" } else { "MISSED" });
            format!("{shown} {}", verdict.unwrap_or("unknown"))
        };
        limits.iter().map(judge).collect::<Vec<_>>().join(", ")
    }

    fn to_json(&self) -> Value {
        let proxies = self.rounds.iter().map(|(&kind, rounds)| {
            let ratio = self.ratios(kind).map(|spread| spread.median);
            let figures = json!({ "median": self.median(kind), "ratio": ratio, "rounds": rounds });
            (kind.name().to_owned(), figures)
        });
        json!({
            "name": self.name,
            "unit": self.unit,
            "required": self.goal.required,
            "aim": self.goal.aim,
            "proxies": proxies.collect::<Map<_, _>>(),
        })
    }
}

fn show(value: f64) -> String {
    let decimals = match value.abs() {
        ..2.0 => 3,
        ..10.0 => 2,
        ..1000.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// A heading and then rows, all of one length.
struct Table(Vec<Vec<String>>);

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.0[0].len()).filter_map(widest).collect();
        for (number, row) in self.0.iter().enumerate() {
            write!(out, "| {:<1$} |", row[0], widths[0])?;
            for (cell, &width) in row.iter().zip(&widths).skip(1) {
                write!(out, " {cell:>width$} |")?;
            }
            if number == 0 {
                write!(out, "\n|-{}-|", "-".repeat(widths[0]))?;
                widths[1..]
                    .iter()
                    .try_for_each(|&width| write!(out, "-{}:|", "-".repeat(width)))?;
            }
            writeln!(out)?;
        }
        Ok(())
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
        let (report, new) = four_rounds();
        let ratios = report.rows[0].ratios(new);
        assert_eq!(ratios, Some(Spread { least: 1.0, median: 3.0, most: 4.0 }));
    }

    #[test]
    fn each_limit_is_judged_by_its_own_median() {
        let (report, new) = four_rounds();
        let verdict = report.rows[0].verdict(new, &[Limit::TimesNginx(2.5), Limit::Value(30.0)]);
        assert_eq!(verdict, "2.5x MISSED, 30 µs met");
    }

    #[test]
    fn a_build_that_sat_out_is_shown_as_not_measured() {
        let Table(rows) = four_rounds().0.beside_each_other().unwrap();
        assert_eq!(rows[0], ["Figure", "nginx", "old", "new"]);
        assert_eq!(rows[1], ["CPU", "15.0 µs", "not measured", "30.0 µs (3.00x)"]);
    }

    /// Of two builds, only the second is measured.
    fn four_rounds() -> (Report, Kind) {
        let builds = Build::list(&["old=a".into(), "new=b".into()]).unwrap();
        let (mut report, new) = (Report::new(builds), Kind::Fuseline(&builds[1]));
        for (nginx, fuseline) in [(10.0, 40.0), (20.0, 20.0), (-1.0, 5.0), (30.0, 90.0)] {
            report.record(Kind::Nginx, vec![Figure::new("CPU", nginx, "µs")]);
            report.record(new, vec![Figure::new("CPU", fuseline, "µs")]);
        }
        (report, new)
    }
}
