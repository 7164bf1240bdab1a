//! Shell scripts, some valid and some not, on which a reader must agree with real shells.

pub const QUOTING: [&str; 12] = [
    "A=$(\n  # don't ask\n  echo 1\n)\n",
    "A=\"$(\n  echo 1 # a \"quote and a )\n)\"\n",
    "A=$(cat <<E\nit's (\nE\n)\n",
    "A=$(cat <<-'E'\n\t\"`\n\tE\n)\n",
    "A=$(case $B in x) echo 1;; (y) echo 2;; esac)\n",
    "A=$( (echo 1); echo a#b ) B=$((1 << 2))\n",
    "A=${#B} C=$# D=${E#x}\n",
    "A=`echo \\`echo 1\\``\n",
    "A=$(echo it's)\n",
    "A=$(echo 1 # )\n",
    "A=$(echo a#'b)\n",
    "A=\"${B:-x\n",
];
