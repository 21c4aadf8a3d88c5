//! Events. Their times are the device's wall clock, which runs during other contexts' slices too.

use runlist_softgpu_link::Nanos;

use crate::abi::sys::CUevent_flags::{
    CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CU_EVENT_INTERPROCESS,
};
use crate::abi::{Error, Handle, INVALID_HANDLE, Out, Result, require, sys};
use crate::capture::Position;
use crate::channel::{Marker, Stamp};
use crate::driver::Call;
use crate::stream::{Event, Operation, Record};

const NOT_READY: Error = Error::CUDA_ERROR_NOT_READY;

impl Call {
    /// An event's last record, for the host to look at.
    fn observe(&mut self, event: Handle) -> Result<Option<(Marker, Stamp)>> {
        let context = self.event(event)?.context;
        self.check_context(context)?;
        match self.event(event)?.record.clone() {
            Some(Record::Captured(position)) => {
                Err(self.break_capture(position.graph, Error::CUDA_ERROR_CAPTURED_EVENT))
            }
            Some(Record::Submitted(marker, stamp)) => Ok(Some((marker, stamp))),
            None => Ok(None),
        }
    }

    fn time_of(&mut self, event: Handle) -> Result<Nanos> {
        let &mut Event { context, timed, .. } = self.event(event)?;
        let (marker, stamp) = self.observe(event)?.filter(|_| timed).ok_or(INVALID_HANDLE)?;
        if stamp.get().is_none() && marker.poll()? {
            for stream in self.streams.values_mut().filter(|stream| stream.context == context) {
                stream.channel.collect_stamps();
            }
        }
        stamp.get().copied().ok_or(NOT_READY)
    }
}

pub(crate) fn cuEventCreate(call: &mut Call, out: Out<Handle>, flags: u32) -> Result {
    let context = call.current()?;
    let [blocking, untimed, shared] =
        [CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CU_EVENT_INTERPROCESS].map(|f| f as u32);
    let timed = flags & untimed == 0;
    require(flags <= blocking | untimed | shared && !(timed && flags & shared != 0))?;
    out.set_with(|| {
        let event = call.new_handle();
        call.events.insert(event, Event { context, timed, record: None });
        Ok(event)
    })
}

pub(crate) fn cuEventDestroy_v2(call: &mut Call, event: Handle) -> Result {
    call.events.remove(&event).map(drop).ok_or(INVALID_HANDLE)
}

pub(crate) fn cuEventRecord(call: &mut Call, event: Handle, stream: Handle) -> Result {
    cuEventRecordWithFlags(call, event, stream, 0)
}

pub(crate) fn cuEventRecordWithFlags(
    call: &mut Call,
    event: Handle,
    stream: Handle,
    flags: u32,
) -> Result {
    let stream = call.resolve(stream)?;
    if call.event(event)?.context != call.stream(stream)?.context {
        return Err(INVALID_HANDLE);
    }
    require(flags <= sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32)?;
    match (call.is_capturing(stream)?, flags != 0) {
        (true, false) => call.capture_record(stream, event),
        (false, true) => Err(Error::CUDA_ERROR_ILLEGAL_STATE),
        _ => call.enqueue(stream, Operation::Record(event)),
    }
}

pub(crate) fn cuStreamWaitEvent(
    call: &mut Call,
    stream: Handle,
    event: Handle,
    flags: u32,
) -> Result {
    let stream = call.resolve(stream)?;
    require(flags <= sys::CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL as u32)?;
    let capture = call.stream(stream)?.capture.clone();
    match (call.event(event)?.record.clone(), capture, flags != 0) {
        (_, None, true) => Err(Error::CUDA_ERROR_ILLEGAL_STATE),
        (Some(Record::Captured(position)), _, false) => call.capture_wait(stream, position),
        (Some(Record::Submitted(..)), Some(Position { graph, .. }), false) => {
            Err(call.break_capture(graph, Error::CUDA_ERROR_STREAM_CAPTURE_ISOLATION))
        }
        (None, _, false) => Ok(()),
        _ => call.enqueue(stream, Operation::Wait(event)),
    }
}

pub(crate) fn cuEventQuery(call: &mut Call, event: Handle) -> Result {
    let record = call.observe(event)?;
    call.forbid_captures()?;
    record.map_or(Ok(true), |(marker, _)| marker.poll())?.then_some(()).ok_or(NOT_READY)
}

pub(crate) fn cuEventSynchronize(call: &mut Call, event: Handle) -> Result {
    let marker = call.observe(event)?.map(|(marker, _)| marker);
    call.forbid_captures()?;
    call.wait(marker.as_slice())?;
    call.trim_pools();
    Ok(())
}

pub(crate) fn cuEventElapsedTime_v2(
    call: &mut Call,
    out: Out<f32>,
    start: Handle,
    end: Handle,
) -> Result {
    if call.event(start)?.context != call.event(end)?.context {
        return Err(INVALID_HANDLE);
    }
    let nanos = call.time_of(end)?.wrapping_sub(call.time_of(start)?).cast_signed();
    #[expect(clippy::cast_precision_loss, reason = "the result is a float")]
    out.set((nanos as f64 / 1e6) as f32)
}

pub(crate) fn cuEventElapsedTime(
    call: &mut Call,
    out: Out<f32>,
    start: Handle,
    end: Handle,
) -> Result {
    cuEventElapsedTime_v2(call, out, start, end)
}
