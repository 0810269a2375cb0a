"""DELA, the dynamic ensemble of kernel experts of Bouchachia and Balaguer-Ballester (ESANN 2014)."""
