//! What the import tells the user. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Each entry has a subject, which is usually the path of a setting, and a remark on it.
#[derive(Default)]
pub struct Report {
    left_out: Section,
    changed: Section,
    tasks: Section,
}

/// Subjects by remark, so that what is true of forty deployments is said once.
#[derive(Default)]
struct Section(BTreeMap<String, BTreeSet<String>>);

impl Report {
    pub fn left_out(&mut self, subject: &str, remark: impl Into<String>) {
        self.left_out.add(subject, remark.into());
    }

    pub fn changed(&mut self, subject: &str, remark: impl Into<String>) {
        self.changed.add(subject, remark.into());
    }

    pub fn task(&mut self, subject: &str, remark: impl Into<String>) {
        self.tasks.add(subject, remark.into());
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.left_out.write(f, "Not carried over")?;
        self.changed.write(f, "Carried over with a difference")?;
        self.tasks.write(f, "Still to do")
    }
}

impl Section {
    fn add(&mut self, subject: &str, remark: String) {
        self.0.entry(remark).or_default().insert(subject.to_owned());
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, title: &str) -> fmt::Result {
        if !self.0.is_empty() {
            writeln!(f, "\n{title}:")?;
        }
        let mut groups: Vec<_> = self.0.iter().collect();
        groups.sort_by_key(|(_, subjects)| subjects.first());
        for (remark, subjects) in groups {
            for subject in subjects {
                writeln!(f, "  {}", printable(subject))?;
            }
            writeln!(f, "      {}", printable(remark))?;
        }
        Ok(())
    }
}

/// Escapes whatever would move a terminal's cursor, or end a comment in TOML.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match is_invisible(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Control characters, line separators, and the marks that reorder text.
pub fn is_invisible(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
