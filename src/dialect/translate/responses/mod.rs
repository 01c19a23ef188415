//! OpenAI Responses.

mod read_answer;
mod read_prompt;
mod write_answer;
mod write_prompt;

pub(super) use self::read_answer::Items;
pub(super) use self::read_prompt::read_prompt;
pub(super) use self::write_answer::Writer;
pub(super) use self::write_prompt::write_prompt;
