//! One stream's events, read from an agent or written for a client.

use bytes::Bytes;

use super::{
    Binding, Dialect, Error, Operation, Wire,
    binding::{self, Envelope, grpc, json_rpc, rest},
    dialect::{intugle, v1, v03},
    json::{Document, Key, Out},
    model::{Event, Ids, Outcome, detach},
    read::Marks,
    sse,
};

/// Reads an agent's events, filling in the ids that they leave out.
pub struct EventReader {
    wire: Wire,
    ids: Ids,
    intugle: Option<Box<intugle::EventReader>>,
}

impl EventReader {
    /// `ids` are those that the request named.
    pub fn new(wire: Wire, ids: &Ids) -> Self {
        let mut own = Ids::default();
        own.fill_from(ids);
        let intugle = (wire.dialect == Dialect::Intugle).then(|| Box::new(intugle::EventReader::new(own.clone())));
        Self { wire, ids: own, intugle }
    }

    /// An error is the agent's own, or says why its event cannot be read.
    pub fn read(&mut self, data: Bytes) -> Result<(Event, Marks), Error> {
        self.read_document(&binding::parse_reply(data)?)
    }

    pub(crate) fn read_document(&mut self, document: &Document) -> Result<(Event, Marks), Error> {
        let root = document.root();
        if let Some(intugle) = self.intugle.as_mut().filter(|_| root.get(Key::Type).is_some()) {
            return Ok((intugle.read(root).map_err(|flaw| flaw.in_reply())?, Marks::default()));
        }
        let (Outcome::Event(mut event), marks) = self.wire.read_reply(Operation::Stream, document)? else {
            return Err(Error::invalid_reply("it is not an event"));
        };
        if let Some(ids) = event.task_ids_mut() {
            // An agent may answer a follow-up with a new task, so what it says counts for more than the request.
            for (known, own) in [(&mut self.ids.task, &mut ids.task), (&mut self.ids.context, &mut ids.context)] {
                match own {
                    Some(id) if known.as_ref() != Some(id) => *known = Some(detach(id)),
                    Some(_) => {}
                    None => own.clone_from(known),
                }
            }
        }
        Ok((event, marks))
    }
}

/// Writes events in a client's dialect and binding.
pub struct EventWriter {
    envelope: Envelope,
    rules: Rules,
}

enum Rules {
    V1,
    V03(v03::StreamRules),
    Intugle(Box<intugle::EventWriter>),
}

impl EventWriter {
    /// `max_size` bounds the artifacts that must be kept for a client that cannot append.
    pub fn new(envelope: Envelope, max_size: usize) -> Self {
        let rules = match envelope.wire.dialect {
            Dialect::V1 => Rules::V1,
            Dialect::V03 => Rules::V03(v03::StreamRules::default()),
            Dialect::Intugle => Rules::Intugle(Box::new(intugle::EventWriter::new(max_size))),
        };
        Self { envelope, rules }
    }

    pub fn event(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), Error> {
        let id = &self.envelope.id;
        match (&mut self.rules, self.envelope.wire.binding) {
            (Rules::Intugle(writer), _) => writer.write(event, out)?,
            (Rules::V03(rules), _) => rules.apply(event, &mut |event| {
                sse::write_data(out, |out| json_rpc::write_response(id, "result", out, |out| v03::event(event, out)));
            }),
            (Rules::V1, Binding::JsonRpc) => {
                sse::write_data(out, |out| json_rpc::write_response(id, "result", out, |out| v1::event(&event, out)));
            }
            (Rules::V1, Binding::Rest) => sse::write_data(out, |out| v1::event(&event, out)),
            (Rules::V1, Binding::Grpc) => grpc::write_response(Operation::Stream, out, |out| v1::event(&event, out))?,
        }
        Ok(())
    }

    /// Writes an event in place of one in a stream that otherwise passes untouched.
    pub(crate) fn replacement(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), Error> {
        // The rules have not seen the stream's other events, and must not take this one for its first.
        match &mut self.rules {
            Rules::V1 => {}
            Rules::V03(rules) => *rules = v03::StreamRules::default(),
            Rules::Intugle(writer) => writer.skip_opening(event.ids().0),
        }
        self.event(event, out)
    }

    /// Writes what was held back to be joined with later chunks: what is due, or `all` of it.
    pub fn flush(&mut self, all: bool, out: &mut Vec<u8>) {
        if let Rules::Intugle(writer) = &mut self.rules {
            writer.flush(all, out);
        }
    }

    /// About how many bytes it keeps of earlier events.
    pub fn size(&self) -> usize {
        if let Rules::Intugle(writer) = &self.rules { writer.size() } else { 0 }
    }

    /// Writes whole comment lines. gRPC has none.
    pub fn comment(&self, lines: &[u8], out: &mut Vec<u8>) {
        if self.envelope.wire.binding != Binding::Grpc {
            out.extend_from_slice(lines);
        }
    }

    /// Writes the event that ends a stream with an error. gRPC has its trailers for that.
    pub fn error(&mut self, error: &Error, out: &mut Vec<u8>) {
        match (&mut self.rules, self.envelope.wire.binding) {
            (Rules::Intugle(writer), _) => writer.fail(error, out),
            (_, Binding::Grpc) => {}
            (_, Binding::JsonRpc) => sse::write_data(out, |out| json_rpc::write_error(&self.envelope, error, out)),
            (_, Binding::Rest) => {
                Out(out).raw("event: error\n");
                sse::write_data(out, |out| rest::write_error(error, out));
            }
        }
    }
}
