import argparse
import sys

from tests.mutants.hunt import catch, mutants


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutants")
    parser.add_argument("names", nargs="*", help="modules or mutants; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most", type=int, help="give up after so many cases")
    args = parser.parse_args()
    chosen = {
        name: mutant
        for name, mutant in mutants().items()
        if not args.names or {name, *name.split(".")} & set(args.names)
    }
    if not chosen:
        parser.error(f"no mutant is named {', '.join(args.names)}")
    caught = 0
    for name, mutant in chosen.items():
        found = catch(mutant, args.seed, args.most)
        if found is None:
            print(f"MISSED {name}", flush=True)
            continue
        spec, result, count = found
        # An exception in a mutant's own code is not the fault that it stands for.
        broken = " failed in " in result.message or 'File "' in result.message
        caught += not broken
        message = result.message.splitlines()[0][:110]
        print(
            f"{'BROKEN' if broken else 'caught'} {name} by {spec}, case {count}: {message}",
            flush=True,
        )
    print(f"{caught} of {len(chosen)} mutants caught ({caught / len(chosen):.0%})")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
