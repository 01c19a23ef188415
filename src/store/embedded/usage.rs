//! The usage of the days that can still be charged. No I/O and no clock.
//!
//! A row is written to the journal in the same record as the accounts that were charged, so a crash
//! keeps both changes or neither. Like an account, it knows what its calls in flight would be charged.
//!
//! Rows are kept in parts. Once its day is over and its calls have ended, a part is closed and moves to a
//! file of its own. A later charge for that day starts another part, so a file never changes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::budget::{RowName, Settlement, Spend, UsageRow, UsageTotals};
use crate::time::Day;

#[derive(Default)]
pub(super) struct OpenUsage {
    parts: Vec<Part>,
}

struct Part {
    id: PartId,
    rows: HashMap<RowName, Amounts>,
    is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PartId {
    pub day: Day,
    /// Random, so that no two parts of a day have the same.
    pub serial: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Amounts {
    used: UsageTotals,
    held: UsageTotals,
}

/// A row as it is stored. The last copy wins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredRow {
    pub part: PartId,
    name: RowName,
    amounts: Amounts,
}

/// What one call is charged if this process dies, and the row that holds that.
pub(in crate::store) struct HeldUsage {
    part: PartId,
    name: RowName,
    amount: Spend,
}

/// The rows that have changed, each once.
pub(super) type Changes = SmallVec<[StoredRow; 2]>;

impl OpenUsage {
    /// Takes in a row from the journal, and charges what it held.
    pub fn restore(&mut self, StoredRow { part, name, amounts }: StoredRow) {
        let forfeited = Amounts { used: amounts.if_forfeited(), ..Amounts::default() };
        self.part(part).rows.insert(name, forfeited);
    }

    /// Adds `assumed` to what a call holds, and moves all of that to `row`.
    pub fn hold(
        &mut self,
        held: &mut Option<HeldUsage>,
        (day, name): (Day, &RowName),
        assumed: Spend,
    ) -> Changes {
        let mut changes = Changes::new();
        let amount = self.release(held, Spend::default(), &mut changes, false).plus(assumed);
        let totals = UsageTotals::of_spend(amount);
        if !totals.is_zero() {
            let part = self.open_part(day);
            let name = self.change(part, name, &mut changes, |it| it.held = it.held.plus(totals));
            let name = name.clone();
            *held = Some(HeldUsage { part, name, amount });
        }
        changes
    }

    pub fn settle(
        &mut self,
        held: &mut Option<HeldUsage>,
        (day, name): (Day, &RowName),
        settlement: &Settlement<'_>,
    ) -> Changes {
        let mut changes = Changes::new();
        self.release(held, settlement.release.minus(settlement.margin), &mut changes, true);
        let charge = UsageTotals::of_settlement(settlement);
        if !charge.is_zero() {
            let part = self.open_part(day);
            self.change(part, name, &mut changes, |it| it.used = it.used.plus(charge));
        }
        changes
    }

    /// Adds to a row outside of any call.
    pub fn add(&mut self, UsageRow { day, name, totals }: UsageRow) {
        let part = self.open_part(day);
        self.change(part, &name, &mut Changes::new(), |it| it.used = it.used.plus(totals));
    }

    /// A day's parts, and what has been charged in them.
    pub fn of_day(&self, day: Day, tenant: Option<&str>) -> (Vec<PartId>, Vec<UsageRow>) {
        let parts = || self.parts.iter().filter(|part| part.id.day == day);
        let rows = parts().flat_map(|part| &part.rows).filter(|(name, amounts)| {
            !amounts.used.is_zero() && tenant.is_none_or(|tenant| name.tenant() == tenant)
        });
        let rows = rows.map(|(name, it)| UsageRow { day, name: name.clone(), totals: it.used });
        (parts().map(|part| part.id).collect(), rows.collect())
    }

    /// Every row's place, for [`Self::get`].
    pub fn places(&self) -> Vec<(PartId, RowName)> {
        let of = |part: &Part| Vec::from_iter(part.rows.keys().map(|it| (part.id, it.clone())));
        self.parts.iter().flat_map(of).collect()
    }

    pub fn get(&self, part: PartId, name: &RowName) -> Option<StoredRow> {
        let amounts = *self.parts.iter().find(|it| it.id == part)?.rows.get(name)?;
        Some(StoredRow { part, name: name.clone(), amounts })
    }

    /// Closes a part that is ready for its file, and returns its rows. It stays until it is removed.
    pub fn close_next(&mut self, today: Day) -> Option<(PartId, Vec<StoredRow>)> {
        let part = self.parts.iter_mut().find(|part| {
            part.id.day < today && part.rows.values().all(|amounts| amounts.held.is_zero())
        })?;
        part.is_closed = true;
        let stored = |(name, amounts): (&RowName, &Amounts)| StoredRow {
            part: part.id,
            name: name.clone(),
            amounts: *amounts,
        };
        Some((part.id, part.rows.iter().map(stored).collect()))
    }

    pub fn remove(&mut self, id: PartId) {
        self.parts.retain(|part| part.id != id);
    }

    /// Takes `released` off what a call holds, and returns the rest. That stays in its row if it `stays`.
    fn release(
        &mut self,
        held: &mut Option<HeldUsage>,
        released: Spend,
        changes: &mut Changes,
        stays: bool,
    ) -> Spend {
        let Some(HeldUsage { part, name, amount }) = held.take() else { return Spend::default() };
        let rest = amount.minus(released);
        let kept = UsageTotals::of_spend(if stays { rest } else { Spend::default() });
        let name = self.change(part, &name, changes, |it| {
            it.held = it.held.minus(UsageTotals::of_spend(amount)).plus(kept);
        });
        *held = (!kept.is_zero()).then(|| HeldUsage { part, name: name.clone(), amount: rest });
        rest
    }

    /// Returns the name of the row that was changed, which differs if the part is full.
    fn change<'c>(
        &mut self,
        part: PartId,
        name: &RowName,
        changes: &'c mut Changes,
        change: impl FnOnce(&mut Amounts),
    ) -> &'c RowName {
        let rows = &mut self.part(part).rows;
        let mut overflow = None;
        let amounts = match rows.get_mut(name) {
            Some(amounts) => amounts,
            None => {
                overflow = (rows.len() >= MAX_ROWS).then(|| name.overflow());
                rows.entry(overflow.as_ref().unwrap_or(name).clone()).or_default()
            }
        };
        change(amounts);
        let (name, amounts) = (overflow.as_ref().unwrap_or(name), *amounts);
        let earlier = changes.iter().position(|it| (it.part, &it.name) == (part, name));
        let at = earlier.unwrap_or_else(|| {
            changes.push(StoredRow { part, name: name.clone(), amounts });
            changes.len() - 1
        });
        changes[at].amounts = amounts;
        &changes[at].name
    }

    fn open_part(&self, day: Day) -> PartId {
        let open = self.parts.iter().find(|part| part.id.day == day && !part.is_closed);
        open.map_or_else(|| PartId { day, serial: fastrand::u32(..) }, |part| part.id)
    }

    fn part(&mut self, id: PartId) -> &mut Part {
        let at = self.parts.iter().position(|part| part.id == id).unwrap_or_else(|| {
            self.parts.push(Part { id, rows: HashMap::default(), is_closed: false });
            self.parts.len() - 1
        });
        &mut self.parts[at]
    }
}

impl Amounts {
    fn if_forfeited(self) -> UsageTotals {
        self.used.plus(self.held)
    }
}

impl From<StoredRow> for UsageRow {
    fn from(StoredRow { part, name, amounts }: StoredRow) -> Self {
        Self { day: part.day, name, totals: amounts.if_forfeited() }
    }
}

const MAX_ROWS: usize = 250_000;
