//! A layer for `tracing`.
//!
//! Nothing tells a future's span from a function's until it is over, so all are async spans, which
//! are entered and left as `tracing` enters and exits them. The layer is always interested in every
//! call site, since `tracing` would remember a refusal after a tracer has attached.

use std::fmt::Debug;
use std::sync::Arc;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::sys::{self, enabled, kind};
use crate::value::{fire_all, Argument, Text, Value};
use crate::visits::{self, Identity};

/// What [`layer`] returns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layer(());

/// Turns `tracing`'s spans into async spans, its events into instants, and fields into arguments.
pub fn layer() -> Layer {
    Layer(())
}

#[derive(Default)]
struct Fields(Vec<(&'static str, Argument)>);

impl Fields {
    fn add(&mut self, field: &Field, value: impl Value) {
        self.0.push((field.name(), value.argument()));
    }
}

macro_rules! record {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.add(field, value);
        }
    )*};
}

impl Visit for Fields {
    record!(record_i64: i64, record_u64: u64, record_i128: i128, record_u128: u128);
    record!(record_f64: f64, record_bool: bool, record_str: &str);

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, format_args!("{value:?}"));
    }
}

fn known_identity<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>) -> Option<Arc<Identity>> {
    span.extensions().get::<Arc<Identity>>().cloned()
}

/// A span that began untraced gets one now, and the tracer flags it as having no begin.
fn identity<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>) -> Arc<Identity> {
    known_identity(span).unwrap_or_else(|| {
        let made = Identity::new(Text::of(&span.name()), Some(Text::of(&span.metadata().target())));
        let mut extensions = span.extensions_mut();
        if let Some(other_threads) = extensions.get_mut::<Arc<Identity>>() {
            return other_threads.clone();
        }
        extensions.insert(made.clone());
        made
    })
}

#[cold]
fn begin<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>, attributes: &Attributes<'_>) {
    let mut fields = Fields::default();
    attributes.record(&mut fields);
    let own = identity(span);
    let fire = || {
        fire_all(&fields.0, kind::FOR_NEXT);
        own.fire(kind::ASYNC_BEGIN);
    };
    if attributes.is_contextual() {
        fire();
    } else {
        visits::under(span.parent().as_ref().map(identity).as_ref(), fire);
    }
}

#[cold]
fn annotate<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>, record: &Record<'_>) {
    let mut fields = Fields::default();
    record.record(&mut fields);
    // Entered even if it is the current one, since a guard's span may lie inside it.
    let own = identity(span);
    visits::enter(&own);
    fire_all(&fields.0, 0);
    visits::leave(&own);
}

#[cold]
fn instant(event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    let message = fields.0.iter().position(|(key, _)| *key == "message");
    let name = match message.map(|index| fields.0.remove(index)) {
        Some((_, Argument::Text(text))) => text,
        other => {
            fields.0.extend(other);
            Text::of(&event.metadata().name())
        }
    };
    fields.0.push(("level", Argument::text(event.metadata().level())));
    fire_all(&fields.0, kind::FOR_NEXT);
    let group = Text::of(&event.metadata().target());
    sys::fire(kind::INSTANT, Some(&name), Some(&group), None, 0);
}

/// Kept out of the callbacks, which then only test the semaphore.
#[cold]
#[inline(never)]
fn with_span<S>(id: &Id, context: &Context<'_, S>, action: impl FnOnce(&SpanRef<'_, S>))
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if let Some(span) = context.span(id) {
        action(&span);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if enabled() {
            with_span(id, &context, |span| begin(span, attributes));
        }
    }

    fn on_record(&self, id: &Id, record: &Record<'_>, context: Context<'_, S>) {
        if enabled() {
            with_span(id, &context, |span| annotate(span, record));
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if enabled() {
            instant(event);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if enabled() {
            with_span(id, &context, |span| visits::enter(&identity(span)));
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        if visits::any() {
            with_span(id, &context, |span| known_identity(span).iter().for_each(visits::leave));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if enabled() {
            with_span(&id, &context, |span| identity(span).fire(kind::ASYNC_END));
        }
    }
}
