#pragma once

#define VERSION "2.0.0"
