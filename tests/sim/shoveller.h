/* shoveller.h: a client that publishes to one quorum queue and consumes from another, with a shovel
 * between them whose ends are local or go over the network. Every confirmed message must arrive,
 * and once the faults are over exactly one node must run the shovel. */
#pragma once

struct run;
struct shoveller;

struct shoveller *shoveller_new(struct run *run);

/* Each takes NULL too. */
void shoveller_wind_down(struct shoveller *shoveller);
const char *shoveller_unfinished(struct shoveller *shoveller); /* NULL, or what is missing */
void shoveller_quit(struct shoveller *shoveller);
