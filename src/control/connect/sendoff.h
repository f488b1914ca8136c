/* Keeps a connection until its last frame has been read. */
#ifndef ALLFOLD_CONTROL_CONNECT_SENDOFF_H
#define ALLFOLD_CONTROL_CONNECT_SENDOFF_H

#include "control/channel.h"

/* Sends the frame and takes the channel, which may be NULL. The control thread is running. */
void sendoff(channel *line, const frame *last);

#endif
