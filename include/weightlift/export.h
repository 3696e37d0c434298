#pragma once

/* The shared libraries export only what the first marks, less what the second does. Not for your own use. */
#define WEIGHTLIFT_EXPORT __attribute__((visibility("default")))
#define WEIGHTLIFT_HIDDEN __attribute__((visibility("hidden")))
