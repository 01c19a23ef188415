//! A queue of two chunks from one task to another.
//!
//! Every open stream has one. It allocates 144 bytes, where `tokio::sync::mpsc::channel(2)` allocates
//! 1,568, which would be 4% more memory for each stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

pub(super) fn new() -> (Writer, Reader) {
    let state = Arc::<Mutex<State>>::default();
    (Writer(Arc::clone(&state)), Reader(state))
}

#[derive(Default)]
struct State {
    /// The older is first.
    chunks: [Option<Bytes>; 2],
    /// Set when nothing more will be written.
    ending: Option<Result<(), Abandoned>>,
    has_lost_reader: bool,
    ignores_disconnect: bool,
    awaits_chunk: Option<Waker>,
    awaits_room: Option<Waker>,
    awaits_disconnect: Option<Waker>,
}

/// The client has gone, or has stopped reading.
#[derive(Debug)]
pub struct ClientGone;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the call ended before its stream did")]
pub struct Abandoned;

pub(super) struct Writer(Arc<Mutex<State>>);

impl Writer {
    /// Gives the chunk back if there is no room.
    pub fn try_write(&mut self, chunk: Bytes) -> Result<Option<Bytes>, ClientGone> {
        let mut state = self.0.lock();
        if state.has_lost_reader {
            return Err(ClientGone);
        }
        let Some(room) = state.chunks.iter_mut().find(|it| it.is_none()) else {
            return Ok(Some(chunk));
        };
        *room = Some(chunk);
        wake(&mut state.awaits_chunk);
        Ok(None)
    }

    /// Resolves when a chunk will not be given back.
    pub fn room(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            let state = &mut *self.0.lock();
            match state.chunks {
                [Some(_), Some(_)] => wait(&mut state.awaits_room, cx),
                _ => Poll::Ready(()),
            }
        })
    }

    /// Without this, the reader gets an error after the last chunk.
    pub fn finish(&mut self) {
        self.end(Ok(()));
    }

    /// Resolves when the reader has been dropped, unless the writer ignores that.
    pub fn client_disconnected(&self) -> impl Future<Output = ()> + use<> {
        let state = Arc::clone(&self.0);
        poll_fn(move |cx| match &mut *state.lock() {
            State { has_lost_reader: true, ignores_disconnect: false, .. } => Poll::Ready(()),
            state => wait(&mut state.awaits_disconnect, cx),
        })
    }

    pub fn ignore_disconnect(&self) {
        self.0.lock().ignores_disconnect = true;
    }

    fn end(&mut self, ending: Result<(), Abandoned>) {
        let mut state = self.0.lock();
        state.ending.get_or_insert(ending);
        wake(&mut state.awaits_chunk);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end(Err(Abandoned));
    }
}

pub(super) struct Reader(Arc<Mutex<State>>);

impl Reader {
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Abandoned>> {
        let state = &mut *self.0.lock();
        match (state.chunks[0].take(), state.ending) {
            (Some(chunk), _) => {
                state.chunks.swap(0, 1);
                wake(&mut state.awaits_room);
                Poll::Ready(Ok(Some(chunk)))
            }
            (None, Some(ending)) => Poll::Ready(ending.map(|()| None)),
            (None, None) => wait(&mut state.awaits_chunk, cx),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.has_lost_reader, state.chunks) = (true, Default::default());
        wake(&mut state.awaits_disconnect);
        wake(&mut state.awaits_room);
    }
}

fn wait<T>(place: &mut Option<Waker>, cx: &Context<'_>) -> Poll<T> {
    if !place.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
        *place = Some(cx.waker().clone());
    }
    Poll::Pending
}

fn wake(place: &mut Option<Waker>) {
    if let Some(waker) = place.take() {
        waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    async fn read_all(mut reader: Reader) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        loop {
            match poll_fn(|cx| reader.poll_read(cx)).await {
                Ok(Some(chunk)) => bytes.extend(chunk),
                ending => return (bytes, ending.is_ok()),
            }
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn chunks_arrive_in_order_and_only_a_finished_stream_ends_cleanly() {
        for finishes in [true, false] {
            let (mut writer, reader) = new();
            let read = tokio::spawn(read_all(reader));
            for byte in 0..=255 {
                writer.room().await;
                assert_eq!(writer.try_write(vec![byte].into()).unwrap(), None);
            }
            if finishes {
                writer.finish();
            }
            drop(writer);
            assert_eq!(read.await.unwrap(), ((0..=255).collect(), finishes));
        }
    }

    #[test]
    fn a_full_pipe_gives_a_chunk_back_until_its_reader_goes() {
        let (mut writer, reader) = new();
        let returned = ["a", "b", "c"].map(|chunk| writer.try_write(chunk.into()).unwrap());
        assert_eq!(returned, [None, None, Some("c".into())]);
        assert_eq!(
            (writer.room().now_or_never(), writer.client_disconnected().now_or_never()),
            (None, None)
        );

        drop(reader);
        assert!(writer.room().now_or_never().is_some() && writer.try_write("c".into()).is_err());
        assert!(writer.client_disconnected().now_or_never().is_some());
        writer.ignore_disconnect();
        assert!(writer.client_disconnected().now_or_never().is_none());
    }
}
