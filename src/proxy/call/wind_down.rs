//! Which tools a call may use, once its reservation has said which iteration it is.

use super::Call;
use crate::api::{Operation, Screen};
use crate::budget::Latitude;
use crate::buffers::Overflow;
use crate::policy::Mask;
use crate::proxy::tools;

impl Call {
    /// Takes out what this iteration may not use. That is known only once it has been reserved.
    /// Says whether the request changed.
    pub(super) async fn wind_down(&mut self) -> Result<bool, Overflow> {
        let (request, Some(grant)) = (&mut self.admitted.request, self.meter.admission()) else {
            return Ok(false);
        };
        let is_touched = grant.latitude != Latitude::Full || grant.follows_wind_down;
        if !is_touched || self.is_wound_down || request.endpoint.operation != Operation::Generate {
            return Ok(false);
        }
        let mask = tools::mask(&self.trail, grant.latitude);
        let masked = request.masked(&mask, grant.follows_wind_down);
        let is_changed = masked.is_some();
        if let Some(masked) = masked {
            Box::pin(tools::replace(&self.trail, request, &mask, masked)).await?;
        }
        self.is_wound_down = true;
        Ok(is_changed)
    }

    /// What checks one attempt's reply, if any call in it could be forbidden.
    pub(super) fn screen(&self) -> Option<Box<Screen>> {
        let (mask, endpoint) = (self.mask(), &self.admitted.request.endpoint);
        let is_needed =
            !mask.permits_all() && endpoint.operation == Operation::Generate && !self.observes();
        is_needed.then(|| Box::new(Screen::new(endpoint.api, mask)))
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.meter.admission().is_some_and(|grant| grant.latitude != Latitude::Full)
            && !self.observes()
    }

    pub(super) fn mask(&self) -> Mask {
        tools::mask(
            &self.trail,
            self.meter.admission().map(|grant| grant.latitude).unwrap_or_default(),
        )
    }

    fn observes(&self) -> bool {
        self.trail.snapshot.config.envelope.observes
    }
}
