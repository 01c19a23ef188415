//! `fuseline import litellm`.
