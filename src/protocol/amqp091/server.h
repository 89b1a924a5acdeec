#pragma once

#include "client/server.h"

#define amqp_options client_options
