#pragma once

// All of the core. Other targets have headers of their own.
#include <weightlift/buffer.h>
#include <weightlift/engine.h>
#include <weightlift/fence.h>
#include <weightlift/file.h>
#include <weightlift/layout.h>
#include <weightlift/load.h>
#include <weightlift/observer.h>
#include <weightlift/options.h>
#include <weightlift/read.h>
#include <weightlift/report.h>
#include <weightlift/result.h>
#include <weightlift/sink.h>
#include <weightlift/tracer.h>
#include <weightlift/unique_fd.h>
#include <weightlift/version.h>
